"""Running someone's model without changing it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Example = Tensor | list[Tensor] | tuple[Any, ...] | Mapping[str, Any]


@contextmanager
def observing(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, and without the fused transformer paths that skip layers."""
    modes = {part: part.training for part in module.modules()}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    module.eval()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for part, training in modes.items():
            part.training = training


def run_example(
    model: nn.Module, example: Example, hook: Callable[[Any], Any], layers: Iterable[nn.Module]
) -> None:
    """Observe the model once. Meanwhile each of the layers has the hook that `hook` registers."""
    with observing(model), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(hook(layer))
        if isinstance(example, Mapping):
            model(**example)
        else:
            model(*example) if isinstance(example, tuple) else model(example)
