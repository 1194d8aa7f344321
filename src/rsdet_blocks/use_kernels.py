"""Choosing the Triton kernels, which no block uses by default."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from torch import nn

from rsdet_blocks.hosts import ultralytics_edits

Module = TypeVar("Module", bound=nn.Module)


def use_kernels(module: Module, enabled: bool = True) -> Module:
    """Let every DyT, FCM and fused EUCB in `module` use Triton on CUDA. Works in place.

    The kernels gain on large inputs and lose on small ones, so time your model. On other devices,
    and in an ONNX file, the blocks keep their usual form.
    """
    if enabled:
        if find_spec("triton") is None:
            raise ModuleNotFoundError("the kernels need Triton: run pip install triton")
        import_module("rsdet_blocks.kernels")  # now, and not while a graph is recorded
    if edits := ultralytics_edits(module):
        edits.note(module, "use_kernels", enabled)
    part: Any
    for part in module.modules():
        if hasattr(part, "uses_kernel"):
            part.uses_kernel = enabled
    return module
