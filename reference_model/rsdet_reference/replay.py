"""CUDA graphs. On a few images, a GPU otherwise spends most of its time waiting for Python."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

# A user's layer may count its calls or draw Python's random numbers, which a replay would freeze.
_KNOWN_CODE = {"torch", "timm", "rsdet_blocks", "rsdet_reference"}
_CALLS_BEFORE_RECORDING = 2  # they choose and load the kernels, and show that a shape recurs
_MOST_RECORDINGS = 32  # each keeps its inputs and outputs
_ONE_AT_A_TIME = Lock()  # threads would share those


def replay_for(model: nn.Module) -> "Replay | None":
    """None where the model is on no GPU, or has layers that are the user's own."""
    packages = {type(layer).__module__.partition(".")[0] for layer in model.modules()}
    return Replay(model) if next(model.parameters()).is_cuda and packages <= _KNOWN_CODE else None


class Replay:
    """Calls one method of a model, and replays its kernels once the inputs' shapes have recurred.

    With gradients, each call's backward pass must come before the next call. It replaces the
    weights' gradients, and gives none for the inputs.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model, self._waits = model, False
        self._calls: Counter[object] = Counter()
        self._recordings: dict[object, _Recording] = {}
        self._gradients: dict[Tensor, Tensor] = {}  # by weight, and for all recordings

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self._model,)

    def __call__(self, method: Callable[..., Any], *inputs: Tensor) -> Any:
        shapes = tuple(x.shape for x in inputs)
        with _ONE_AT_A_TIME, torch.cuda.device(inputs[0].device):
            self._calls[shapes] += 1
            if self._calls[shapes] == _CALLS_BEFORE_RECORDING:
                return self._watched(method, inputs)
            if self._calls[shapes] == _CALLS_BEFORE_RECORDING + 1 and self._may_record():
                self._recordings[shapes] = self._record(method, inputs)
            return self._recordings.get(shapes, method)(*inputs)

    def _watched(self, method: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        """No graph can hold a wait for the GPU, and some of timm's backbones have one."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                return method(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                self._waits |= any("called a synchronizing" in str(w.message) for w in caught)

    def _may_record(self) -> bool:
        # Recordings have memory of their own. A batch that fills the GPU keeps it busy anyway.
        has_room = torch.cuda.mem_get_info()[0] > 2 * torch.cuda.max_memory_allocated()
        return has_room and not self._waits and len(self._recordings) < _MOST_RECORDINGS

    def _record(self, method: Callable[..., Any], inputs: Sequence[Tensor]) -> "_Recording":
        if torch.is_grad_enabled() and not self._gradients:
            learning = (weight for weight in self._model.parameters() if weight.requires_grad)
            self._gradients = {weight: torch.zeros_like(weight) for weight in learning}
        # Only one runs at a time, so they can all work in the same memory.
        pool = next((own.forward.pool() for own in self._recordings.values()), None)
        return _Recording(method, inputs, self._gradients, pool)


class _Recording:
    def __init__(
        self,
        method: Callable[..., Any],
        inputs: Sequence[Tensor],
        gradients: dict[Tensor, Tensor],
        pool: Any,
    ) -> None:
        with torch.inference_mode(False):  # so that a later call may fill them outside of it
            self.inputs = [x.clone() for x in inputs]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _capturing(self.forward, pool):
            outputs, self.structure = tree_flatten(method(*self.inputs))
        self.outputs, self.gradients = [y.detach() for y in outputs], {}
        if not gradients:
            return
        self.upstream = [torch.zeros_like(y) for y in outputs]
        with (
            _capturing(self.backward, self.forward.pool()),
            torch.autocast("cuda", enabled=False),
        ):
            found = torch.autograd.grad(outputs, [*gradients], self.upstream, allow_unused=True)
            for (weight, room), own in zip(gradients.items(), found, strict=True):
                if own is not None:
                    self.gradients[weight] = room
            torch._foreach_copy_([*self.gradients.values()], [g for g in found if g is not None])

    def __call__(self, *inputs: Tensor) -> Any:
        for room, x in zip(self.inputs, inputs, strict=True):
            room.copy_(x)
        outputs = _Replayed.apply(self, next(iter(self.gradients), None))
        return tree_unflatten(outputs, self.structure)


class _Replayed(torch.autograd.Function):
    """One weight ties it into autograd's graph. Handing it hundreds would take milliseconds."""

    @staticmethod
    def forward(ctx: Any, recording: _Recording, _: Tensor | None) -> tuple[Tensor, ...]:
        ctx.recording = recording
        recording.forward.replay()
        return tuple(y.clone() for y in recording.outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, None]:
        torch._foreach_copy_(ctx.recording.upstream, upstream)
        ctx.recording.backward.replay()
        for weight, gradient in ctx.recording.gradients.items():
            weight.grad = gradient
        return None, None


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    collects, stream = gc.isenabled(), _stream_of(torch.cuda.current_device())
    gc.disable()  # freeing an old graph would break the capture
    _forget_caches()
    try:
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            yield
    finally:
        _forget_caches()
        if collects:
            gc.enable()


def _forget_caches() -> None:
    """A graph must not point at a cast weight or a workspace that others own."""
    torch.clear_autocast_cache()
    torch._C._cuda_clearCublasWorkspaces()


@cache
def _stream_of(device: int) -> torch.cuda.Stream:
    """Memory is reused only within a stream."""
    return torch.cuda.Stream(device)
