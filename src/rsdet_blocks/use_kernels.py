"""Choosing the Triton kernels, which no block uses by default."""

from importlib.util import find_spec
from typing import TypeVar

from torch import nn

from rsdet_blocks.fast.swapping import recast, swap

Module = TypeVar("Module", bound=nn.Module)


def use_kernels(module: Module, enabled: bool = True) -> Module:
    """Let every DyT, FCM and fused EUCB in `module` use Triton on CUDA.

    The blocks inside `module` are swapped in place, and keep their parameters. If `module` is
    itself such a block, use the result. The kernels are checked in Triton's interpreter, but not
    measured on a GPU. On other devices, and in an ONNX file, the blocks keep their plain form.
    """
    if find_spec("triton") is None:
        if enabled:
            raise ModuleNotFoundError("the kernels need Triton: run pip install triton")
        return module
    from rsdet_blocks.kernels.layers import WITH_KERNEL

    kinds = WITH_KERNEL if enabled else {fast: plain for plain, fast in WITH_KERNEL.items()}
    return swap(module, lambda m: recast(m, kinds[type(m)]) if type(m) in kinds else None)
