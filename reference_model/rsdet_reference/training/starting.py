"""Fitting a new model, and what its weights say about it, to a dataset."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from rsdet_reference.boxes import Objects
from rsdet_reference.console import say
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.dataset import evenly_spread
from rsdet_reference.data.formats.areas import refuse_partial_labels
from rsdet_reference.data.loading.tiles import objects_by_tile, tile_of
from rsdet_reference.data.splits.seen_images import Memory, for_training, remember
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import RGB, Bands, open_scene
from rsdet_reference.imagery.bands import fit_bands
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.starting_weights import card_of, start_model
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.training.fit_scale import fit_scale
from rsdet_reference.training.settings import PathLike, Settings

_IMAGES_FOR_SCALING = 50


def training_dataset(path: PathLike, settings: Settings) -> Dataset:
    refuse_partial_labels(data := settings.read(path))
    return for_training(data, _memory_of(settings.init))


def _memory_of(init: str) -> Memory:
    """What the starting weights have seen of users' images."""
    return card.split if (card := card_of(init)) else {}


def new_model(
    settings: Settings, data: Dataset, trusted: Sequence[str]
) -> tuple[DetectionModel, ModelCard]:
    samples, size = data.require_split("train"), settings.recipe.size
    if not any(len(sample.objects.labels) for sample in samples):
        raise InputError(f"the training images of {data.path} have no objects to learn from")
    bands = _bands_of(data, settings)
    torch.manual_seed(settings.recipe.seed)
    options = settings.model_options | {"in_channels": bands.channels}
    model = start_model(settings.model, settings.init, data.class_names, trusted, **options)

    whole = settings.tile is None and settings.recipe_name == "paper"  # as the papers do
    scale = fit_scale(data, size, 0 if whole else settings.tile, model.input_shape)
    if scale.pixel_size:
        say(f"Working at {scale.pixel_size[1]:.3g} m a pixel.")
    tiled = sum(bool(tile_of(sample, scale)) for sample in samples)
    if tiled and not settings.recipe.crop:
        say(f"Cutting tiles of {scale.tile} px from {tiled} images. --tile 0 keeps them whole.")
    model.adapt_to([view for sample in samples for view in _in_input(sample, model, size, scale)])
    about = settings.model, asdict(model.config), data.class_names, data.class_ids, size
    return model, ModelCard(
        *about,
        settings.init,
        settings.holdout,
        bands,
        scale,
        remember(data, _memory_of(settings.init)),
        named_splits=settings.splits,
    )


def _bands_of(data: Dataset, settings: Settings) -> Bands:
    samples = data.split("train")
    spread = evenly_spread(samples, _IMAGES_FOR_SCALING)
    bands = fit_bands([sample.path for sample in spread], settings.bands)
    for sample in (*samples, *data.split("val")):  # one that doesn't fit should not cost an epoch
        with open_scene(sample.path) as scene:
            bands.for_scene(scene)
    if bands != RGB:
        ranges = "".join(f", {a:g} to {b:g}" for a, b in zip(bands.low, bands.high, strict=True))
        say(f"Reading bands {list(bands.chosen or ())} of {bands.count}, in {bands.dtype}{ranges}.")
    return bands


def _in_input(sample: Sample, model: DetectionModel, size: int, scale: Scale) -> list[Objects]:
    tile = tile_of(sample, scale)
    views = objects_by_tile(sample, tile) if tile else [sample.objects]
    shape, fitted = tile or sample.shape, model.input_shape(*(1, 1) if tile else sample.shape, size)
    return [view.rescaled(shape, fitted) for view in views]
