"""Building a model from the weights that `--init` names."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from torch import Tensor

from rsdet_reference.config import DetrConfig
from rsdet_reference.console import say
from rsdet_reference.errors import InputError, UnreachableError
from rsdet_reference.models.base import DetectionModel, is_added
from rsdet_reference.models.detr import published
from rsdet_reference.models.own_blocks import require_trust, timm_name
from rsdet_reference.models.presets import build_model, find_preset, model_config
from rsdet_reference.models.timm_backbone import TimmBackbone, has_timm_weights
from rsdet_reference.models.weights import WEIGHTS_NAME, ModelCard, read_weights

_TIMM_EXAMPLE = "resnet18.a1_in1k"
_FROM_IMAGENET = f"rsdet train DATA --model orsso-detr --init {_TIMM_EXAMPLE}"
_CHOICES = (
    f"coco, coco-o365, none, a local safetensors file, or a timm model such as {_TIMM_EXAMPLE}"
)


def default_init(name: str, backbone: str | None) -> str:
    """A backbone that the user names brings its own weights, if timm has some."""
    if backbone:
        return backbone if has_timm_weights(timm_name(backbone)) else "none"
    return find_preset(name).init


def card_of(init: str) -> ModelCard | None:
    """What the starting weights say about themselves, if they are an earlier run's."""
    named = init == "none" or init in published.REPOSITORIES or not Path(init).exists()
    return None if named else read_weights(Path(init), card_only=True)[1]


def start_model(
    name: str, init: str, class_names: list[str], trusted: Sequence[str] = (), **options: Any
) -> DetectionModel:
    """Build the named model, and fill it from `init`."""
    options["num_classes"] = len(class_names)
    has_published = isinstance(find_preset(name).config, DetrConfig)
    if init == "none":
        reason = "" if has_published else f": {name} has no published weights that we may use"
        say(f"Starting from random weights{reason}.")
        return build_model(name, **options)
    if not has_published and not Path(init).exists():
        raise InputError(
            f"--init {init} is no file, and {name} has no published weights that we may use; "
            "give none, or the weights of an earlier run"
        )
    if has_published and init in published.REPOSITORIES:
        repository = published.REPOSITORIES[init]
        try:
            path = Path(hf_hub_download(repository, WEIGHTS_NAME))
        except Exception as error:  # the client's errors have no common base
            raise _unreachable(init, repository, error) from error
        return _start_from_file(name, path, repository, class_names, trusted, options)
    if Path(init).exists():
        return _start_from_file(name, Path(init), init, class_names, trusted, options)
    if has_timm_weights(timm_name(backbone := init.removeprefix("timm/"))):
        return _start_from_timm(name, backbone, options)
    raise InputError(f"--init {init} is neither a file nor a known name; give {_CHOICES}")


def _start_from_timm(name: str, backbone: str, options: dict[str, Any]) -> DetectionModel:
    options = _with_backbone(options, backbone, backbone)
    model = build_model(name, **options)
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # on the unused classifier
    shape: Any = model.config.in_channels, model.backbone.strides
    try:
        pretrained = TimmBackbone(timm_name(backbone), *shape, pretrained=True)
    except Exception as error:
        raise _unreachable(backbone, f"timm/{backbone}", error) from error
    added = {k: own for k, own in model.backbone.state_dict().items() if is_added(k)}
    model.backbone.load_state_dict(pretrained.state_dict() | added)
    say(f"The backbone is timm's {backbone}, with its weights. All other layers are new.")
    return model


def _start_from_file(
    name: str,
    path: Path,
    source: str,
    class_names: list[str],
    trusted: Sequence[str],
    options: dict[str, Any],
) -> DetectionModel:
    tensors, card = read_weights(path)
    if card is None:
        tensors, config = published.rename(tensors), asdict(published.CONFIG)
    else:
        config = asdict(model_config(card.model, **card.config))
    # Weights that were trained on a timm backbone bring it along.
    if hasattr(find_preset(name).config, "backbone"):
        options = _with_backbone(options, config.get("backbone"), source)
        require_trust({"backbone": options["backbone"]}, trusted, source)
    model = build_model(name, **options)
    if config["in_channels"] != model.config.in_channels and hasattr(model.config, "backbone"):
        tensors |= _for_other_bands(tensors, model, config["in_channels"])

    may_be_new = list(model.layers_unlike(config))
    if card is None or card.class_names != class_names:
        # Rows that stand for other classes are no start, even where their number is the same.
        class_layers = list(model.class_layers())
        tensors = {key: value for key, value in tensors.items() if not _layer(key, class_layers)}
        may_be_new += class_layers
    new = _fill(model, tensors, may_be_new, source)
    say(f"Starting from {source}. New layers: {', '.join(new) or 'none'}.")
    return model


def _with_backbone(options: dict[str, Any], backbone: str | None, source: str) -> dict[str, Any]:
    refuse_other_backbone(options.get("backbone"), backbone, source)
    return options | {"backbone": backbone}


def refuse_other_backbone(asked: str | None, backbone: str | None, source: str) -> None:
    if asked and asked.partition(".")[0] != (backbone or "").partition(".")[0]:
        raise InputError(
            f"the backbone {asked} was asked for, but --init {source} holds "
            f"{backbone or 'the built-in one'}; leave one of the two out"
        )


def _for_other_bands(
    tensors: dict[str, Tensor], model: DetectionModel, old: int
) -> dict[str, Tensor]:
    """Deal the first layer's weights out to more or fewer bands in turn, at the same total size."""
    new, state = model.config.in_channels, model.state_dict()
    bands = [band % old for band in range(new)]
    changed = [k for k in state if k in tensors and tensors[k].shape != state[k].shape]
    return {
        key: tensors[key][..., bands, :, :] * (old / new if key.endswith("weight") else 1)
        for key in changed
        if key.startswith("backbone.") and tensors[key].shape[-3:-2] == (old,)
    }


def _fill(
    model: DetectionModel, tensors: dict[str, Tensor], may_be_new: list[str], source: str
) -> list[str]:
    """Load what fits, and return the layers that stay new."""
    state = model.state_dict()
    fitting = {k: tensors[k] for k in state if k in tensors and tensors[k].shape == state[k].shape}
    # A frozen BatchNorm is saved without its count of batches, which nothing reads.
    unfilled = [k for k in state if k not in fitting and not k.endswith("num_batches_tracked")]
    if unexpected := [key for key in unfilled if not _layer(key, may_be_new)]:
        raise InputError(
            f"{source} leaves {len(unexpected)} tensors of unchanged layers unfilled, such as "
            f"{unexpected[0]}: it holds another model. Change --model, or give --init as {_CHOICES}"
        )
    model.load_state_dict(fitting, strict=False)
    return list(dict.fromkeys(_layer(key, may_be_new) for key in unfilled))


def _layer(key: str, layers: list[str]) -> str:
    """The one of `layers` that holds the tensor `key`, or an empty string."""
    return next((layer for layer in layers if f"{key}.".startswith(f"{layer}.")), "")


def _unreachable(init: str, repository: str, error: Exception) -> UnreachableError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    other = f", or a timm model such as {_TIMM_EXAMPLE}" * (init in published.REPOSITORIES)
    return UnreachableError(
        f"could not fetch the starting weights '{init}' from {repository} on the Hugging Face hub "
        f"({cause}). Try again, or choose others: --init takes none, a local file{other}"
        + f". This needs no COCO weights: {_FROM_IMAGENET}"
        * bool(other)
    )
