"""Putting any block after any layer of any model."""

from collections import Counter, defaultdict
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Layer
from rsdet_blocks.checks import check_builds
from rsdet_blocks.gain import Gain
from rsdet_blocks.hosts import ultralytics_edits
from rsdet_blocks.modes import Example, observing, run_example

_NAME = "inserted"


def insert(
    model: nn.Module, block: Callable[[int], nn.Module], *, after: str, example: Example
) -> nn.Module:
    """Let the output x of a layer become x + gain·block(x), in place, and return the new block.

    The gain starts at zero, so the model keeps its outputs until it is trained. All its old
    state-dict keys stay, and the new ones begin with `{after}.inserted`. Insert before you make
    the optimizer. If the call fails, the model is unchanged.

    Args:
        model: Any module.
        block: A class or function that builds the block from a number of channels. The block must
            keep the shape of its map.
        after: The name, as in `model.named_modules()`, of a layer that gives one
            (batch, channels, height, width) map.
        example: Input for `model`, from which the width, device and dtype are found: a tensor, a
            tuple of arguments or a dict of keyword arguments.

    >>> import torch
    >>> from rsdet_blocks import LSK
    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    >>> insert(model, LSK, after="1", example=torch.rand(1, 3, 16, 16)).in_channels
    8
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got a {type(model).__name__}")
    edits = ultralytics_edits(model)
    rows = edits.rows_of(model, block) if edits else []
    maps = _feature_maps(model, example, rows)
    if after not in maps:
        raise ValueError(_no_such_layer(model, after, [*maps]))

    layer, x = model.get_submodule(after), maps[after]
    if x.element_size() < 4 and all(p.dtype != x.dtype for p in model.parameters()):
        x = x.float()  # autocast narrowed the map, and leaves weights as they are
    new = Inserted(check_builds("block", block, [x.shape[1]], "a block's class"), x.shape[1])
    new.to(x.device, x.dtype)
    with observing(new.block):
        y = new.block(x.clone())
    if not isinstance(y, Tensor) or y.shape != x.shape:
        found = tuple(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise ValueError(
            f"block must keep the shape {tuple(x.shape)} of {after}, and gives {found}"
        )

    undo = attach(layer, new)
    try:
        _require_last(model, example, after, new)
    except BaseException:
        undo()
        raise
    if rows:
        edits.note(new, "insert", block, x.shape[1])
    return new.block


class Inserted(nn.Module):
    def __init__(self, block: nn.Module, channels: int) -> None:
        super().__init__()
        self.block, self.gain = block, Gain(channels)
        self.copies = not isinstance(block, Layer)  # other people's may overwrite their input

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain(self.block(x.clone() if self.copies else x))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _let_compile_see_hooks()


def attach(layer: nn.Module, new: Inserted) -> Callable[[], None]:
    """Make `new` a child that runs last, and return a function that takes it out again."""
    while hasattr(layer, _NAME):  # a second block follows the first
        layer = getattr(layer, _NAME)
    layer.add_module(_NAME, new.train(layer.training))
    hook = None
    if type(layer).forward is not nn.Sequential.forward:
        # First, so that hooks which collect features get what the next layer does.
        hook = layer.register_forward_hook(_run_inserted, prepend=True)
        _let_compile_see_hooks()

    def undo() -> None:
        delattr(layer, _NAME)
        if hook:
            hook.remove()

    return undo


def _run_inserted(layer: Any, _: tuple[Tensor], x: Tensor) -> Tensor:
    """Pickles name this function. It finds the block through the layer, so a copy runs its own."""
    return layer.inserted(x)


def _let_compile_see_hooks() -> None:
    """Else `torch.compile` reuses the graph of a model that differs only in having no hook."""
    config: Any = torch._dynamo.config
    if config.skip_nnmodule_hook_guards:
        config.skip_nnmodule_hook_guards = False
        torch.compiler.reset()


def _feature_maps(model: nn.Module, example: Example, only: list[str]) -> dict[str, Tensor]:
    """For each layer that would do, zeros of the shape and type of its map."""
    places = Counter(layer for _, layer in model.named_modules(remove_duplicate=False))
    layers = {name: layer for name, layer in model.named_modules() if name and places[layer] == 1}
    outputs: dict[nn.Module, list[Any]] = defaultdict(list)
    tokens = set()  # shapes whose channels come last, as inside a ConvNeXt block or a Swin

    def record(layer: nn.Module, _: Any, y: Any) -> None:
        is_map = isinstance(y, Tensor) and y.ndim == 4 and y.is_floating_point()
        outputs[layer].append(y.new_zeros(()).expand(y.shape) if is_map else None)
        if is_map and y.shape[1] != y.shape[3] == _features(layer):
            tokens.add(y.shape)

    run_example(model, example, lambda layer: layer.register_forward_hook(record), layers.values())
    widths = {
        layer: {y is not None and y.shape not in tokens and y.shape[1] for y in ys}
        for layer, ys in outputs.items()
    }
    return {
        name: outputs[layer][0]
        for name, layer in layers.items()
        if len(widths.get(layer, ())) == 1 and all(widths[layer]) and (not only or name in only)
    }


def _features(layer: nn.Module) -> int | None:
    if isinstance(layer, nn.LayerNorm):
        return layer.normalized_shape[0]
    return layer.out_features if isinstance(layer, nn.Linear) else None


def _no_such_layer(model: nn.Module, after: str, names: list[str]) -> str:
    known = after in dict(model.named_modules(remove_duplicate=False))
    problem = f"{after!r} can't take a block" if known else f"the model has no layer {after!r}"
    close = get_close_matches(str(after), names)
    outermost = sorted(names, key=lambda name: name.count("."))[:40]
    listed = [name for name in names if name in (*close, *outermost)]
    more = f", and {len(names) - len(listed)} more inside them" * (len(names) > len(listed))
    return (
        f"{problem}. after must name a layer that has one place in the model, and gives "
        "(batch, channels, height, width) maps of one width on the example: "
        f"{', '.join(listed) or 'there is none'}{more}"
    )


def _require_last(model: nn.Module, example: Example, after: str, new: Inserted) -> None:
    """A `forward` that goes through its layer's children might run the new one too, or skip it."""
    layer = model.get_submodule(after)
    calls: Counter[nn.Module] = Counter()

    def count(part: nn.Module) -> Any:
        return part.register_forward_pre_hook(lambda *_: calls.update([part]))

    problem = (
        f"{after!r} runs its children in its own way, and the block would be one of them; "
        "name a layer inside it, or the next one"
    )
    try:
        run_example(model, example, count, (layer, new))
    except (RuntimeError, TypeError, ValueError) as error:  # the example ran without the block
        raise ValueError(problem) from error
    if calls[layer] != calls[new]:
        raise ValueError(problem)
