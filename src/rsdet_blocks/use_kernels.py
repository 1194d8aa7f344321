"""Choosing the Triton kernels, which no block uses by default."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton then runs on the CPU, slowly


class HasKernel(nn.Module):
    """A layer that Triton can run, in whole or in part."""

    uses_kernel = False

    def kernel_takes(self, x: Tensor) -> bool:
        if not (self.uses_kernel and (x.is_cuda or _INTERPRETED)):
            return False
        return not (x.is_nested or torch.onnx.is_in_onnx_export() or torch.jit.is_tracing())


def use_kernels(module: Module, enabled: bool = True) -> Module:
    """Let every DyT, FCM and fused EUCB in `module` use Triton on CUDA. Works in place.

    The kernels are checked in Triton's interpreter, but not yet measured on a GPU. On other
    devices, and in an ONNX file, the blocks keep their plain form.
    """
    if enabled:
        if find_spec("triton") is None:
            raise ModuleNotFoundError("the kernels need Triton: run pip install triton")
        import_module("rsdet_blocks.kernels")
    for part in module.modules():
        if isinstance(part, HasKernel):
            part.uses_kernel = enabled
    return module
