"""What `register` changes in the host, in memory."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rsdet_blocks import CondConv2d, fuse
from rsdet_blocks.cond_conv import ChannelMixer
from rsdet_blocks.insert import Inserted
from rsdet_blocks.integrations.counters import count_for_thop
from rsdet_blocks.integrations.ultralytics import edits
from rsdet_blocks.integrations.ultralytics.names import add_block, own_blocks
from rsdet_blocks.integrations.ultralytics.rows import parse_model
from rsdet_blocks.integrations.ultralytics.versions import check_version, unsupported
from rsdet_blocks.squash import Squash


def register(*blocks: type) -> None:
    """Let a model YAML name our blocks, as in `[-1, 2, FCM, [256]]`. Safe to repeat.

    Each of `blocks`, your own classes, can then be named too. It is given its input's width, and
    its output's too if its second argument has no default or a name such as `out_channels` or `c2`.

    This wraps some functions of the host in memory, and edits none of its files.
    """
    from ultralytics.nn import tasks

    for block in blocks:
        add_block(block)
    if getattr(tasks.parse_model, "rsdet_blocks", False):
        return
    check_version()
    from ultralytics.engine.model import Model
    from ultralytics.engine.trainer import BaseTrainer
    from ultralytics.utils import dist

    wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
        (tasks, "parse_model", parse_model),
        (tasks.BaseModel, "fuse", _fuse_model),
        (tasks.BaseModel, "__setstate__", _restore_model),
        (Model, "train", _train),
        (BaseTrainer, "build_optimizer", _build_optimizer),
        (dist, "generate_ddp_file", _write_worker_script),
    ]
    if missing := [name for owner, name, _ in wrappers if not hasattr(owner, name)]:
        raise unsupported(f"it has no {missing[0]}")
    for owner, name, wrapper in wrappers:
        _wrap(owner, name, wrapper)
    if find_spec("thop"):  # which counts the GFLOPs of the host's summary
        rules = import_module("thop.profile").register_hooks
        rules.update(dict.fromkeys((CondConv2d, ChannelMixer), count_for_thop))


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.rsdet_blocks = True  # type: ignore[attr-defined]
    setattr(owner, name, wrapped)


def _fuse_model(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    for index, layer in enumerate(model.model):
        if hasattr(layer, "rsdet_row"):
            model.model[index] = fuse(layer)
        elif isinstance(getattr(layer, "inserted", None), Inserted):
            layer.inserted = fuse(layer.inserted)
    return original(model, *args, **kwargs)


def _restore_model(original: Any, model: Any, state: dict[str, Any]) -> None:
    """Training builds a checkpoint's model anew from its YAML, and must get the same head and
    the same optimizer groups as release 0.1 gave it."""
    original(model, state)
    if any(hasattr(part, "rsdet_row") and part.rsdet_row.version == 1 for part in model.modules()):
        model.yaml.update(legacy_head=True, decay_dyt=True)
    if hasattr(model, "yaml"):
        edits.write_into_yaml(model)


def _train(original: Any, wrapper: Any, *args: Any, **options: Any) -> Any:
    """Without a checkpoint the host would read the YAML's file again, and not the model's own."""
    model = wrapper.model
    if hasattr(model, "yaml"):
        stored = model.yaml.get(edits.KEY, [])
        if entry := edits.write_into_yaml(model):
            if options.get("resume") and entry != stored:
                raise ValueError(
                    "resume reads the checkpoint again, which would undo your changes to the "
                    "model; train without resume"
                )
            if not wrapper.ckpt:
                wrapper.ckpt = {"model": model}
                if options.get("pretrained", True) is True:  # new weights, as for any YAML
                    options["pretrained"] = False
    return original(wrapper, *args, **options)


def _build_optimizer(original: Any, trainer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """The host spares torch's norms the weight decay, and DyT or Derf stands in for one."""
    optimizer = original(trainer, model, *args, **kwargs)
    if any(getattr(part, "yaml", {}).get("decay_dyt") for part in model.modules()):
        return optimizer
    spared = {p for part in model.modules() if isinstance(part, Squash) for p in part.parameters()}
    for group in list(optimizer.param_groups):
        moved = [p for p in group["params"] if p in spared]
        if moved and group["weight_decay"]:
            group["params"] = [p for p in group["params"] if p not in spared]
            optimizer.add_param_group(group | {"params": moved, "weight_decay": 0.0})
    return optimizer


def _write_worker_script(original: Any, trainer: Any) -> str:
    """Multi-GPU workers are fresh interpreters that run this script, and build the model anew."""
    script = Path(original(trainer))
    if not script.with_suffix(".pt").exists():  # in which newer hosts pass the model on
        _require_stored_edits(trainer)
    preamble = (
        f"import pickle, sys; sys.path = {sys.path!r}\n"
        f"from {__name__} import register_in_worker\n"
        f"register_in_worker(pickle.loads({_pickled(own_blocks())!r}))\n"
    )
    script.write_text(preamble + script.read_text("utf-8"), "utf-8")
    return str(script)


def _require_stored_edits(trainer: Any) -> None:
    from ultralytics import YOLO

    entry = getattr(trainer.model, "yaml", {}).get(edits.KEY)
    if entry and entry != YOLO(trainer.args.model).model.yaml.get(edits.KEY):
        raise ValueError(
            "the workers for several GPUs read the model's file again, which would undo your "
            "changes; call model.save('changed.pt'), load that file, and train it"
        )


def _pickled(blocks: list[type]) -> bytes:
    """A worker can't import the user's script, so cloudpickle passes on the classes' own code."""
    in_script = [block.__name__ for block in blocks if block.__module__ == "__main__"]
    if in_script and not find_spec("cloudpickle"):
        raise RuntimeError(f"move {in_script[0]} into a module, or run pip install cloudpickle")
    return import_module("cloudpickle" if in_script else "pickle").dumps(blocks)


def register_in_worker(blocks: list[type]) -> None:
    register(*blocks)
    for block in blocks:
        if block.__module__ == "__main__":  # where saving a checkpoint looks for it
            setattr(sys.modules["__main__"], block.__name__, block)
