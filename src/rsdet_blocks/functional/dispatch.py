"""What the functions ask in order to choose a form.

TorchScript compiles none of a branch that begins with `if not torch.jit.is_scripting():` and has
no other condition. So the functions nest their other conditions inside such a branch.
"""

import os
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_FEW_VALUES = 2**15
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton then runs on the CPU, slowly


def eager(x: Tensor) -> bool:
    """Whether a form may go by the sizes, work in place and bring its own backward pass.

    Graphs, tensor subclasses, `torch.func` and forward-mode derivatives need plain operators.
    """
    return (
        type(x) is Tensor
        and not torch.compiler.is_compiling()
        and not torch._C._is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def large_on_cpu(x: Tensor) -> bool:
    """As `eager`, on a CPU, and with enough values to pay for a form's further calls."""
    return eager(x) and x.numel() > _FEW_VALUES and x.is_cpu


def batch_is_free(x: Tensor) -> bool:
    """Whether a graph is being recorded that may have to serve other batch sizes."""
    if not torch.jit.is_scripting():
        return (
            not _is_fixed(x.shape[0]) if torch.compiler.is_compiling() else torch._C._is_tracing()
        )
    return False


def _is_fixed(size: int) -> bool:
    from torch.fx.experimental import symbolic_shapes

    # Older releases of torch can't tell.
    return hasattr(symbolic_shapes, "has_static_value") and symbolic_shapes.has_static_value(size)


def counted() -> bool:
    """Whether a FLOP counter may be watching, which must see the equations' own products.

    fvcore traces, and thop watches torch's functions through a mode.
    """
    if not torch.jit.is_scripting():
        if torch.compiler.is_compiling():
            return False
        if torch._C._is_tracing():
            return not torch.onnx.is_in_onnx_export()
        if torch._C._is_torch_function_mode_enabled():
            modes = torch.overrides._get_current_function_mode_stack()
            if any(type(mode).__module__.startswith("thop") for mode in modes):
                return True
        return matmul_is_wrapped()
    return False


def matmul_is_wrapped() -> bool:
    """ptflops wraps it. That counter knows only torch's own layers, and such products."""
    return not torch.compiler.is_compiling() and type(torch.matmul) is not BuiltinFunctionType


def triton_takes(x: Tensor) -> bool:
    if isinstance(x, torch.fx.Proxy) or torch.onnx.is_in_onnx_export() or torch.jit.is_tracing():
        return False
    return (x.is_cuda or _INTERPRETED) and not x.is_nested


def triton_kernels() -> Any:
    """Imported on first use, since Triton is optional."""
    from rsdet_blocks import kernels

    return kernels


def is_channels_last(x: Tensor) -> bool:
    """True for slices of a channels-last map too, and False where the layouts coincide."""
    return x.stride(1) == 1 and not x.is_contiguous()
