"""Fitting a new model, and what its weights say about it, to a dataset."""

from dataclasses import asdict

import torch

from rsdet_reference.boxes import Objects, rescale_boxes
from rsdet_reference.console import say
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.dataset import evenly_spread
from rsdet_reference.data.splits import save_split
from rsdet_reference.data.tiling import choose_tile, objects_by_tile, tiling_of_whole_images
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import RGB, Bands, open_scene
from rsdet_reference.imagery.bands import fit_bands
from rsdet_reference.imagery.tiles import Tiling
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.starting_weights import start_model
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.training.settings import Settings

_IMAGES_FOR_SCALING = 50


def new_model(settings: Settings, data: Dataset) -> tuple[DetectionModel, ModelCard]:
    samples, size = data.require_split("train"), settings.recipe.size
    if not any(len(sample.objects.labels) for sample in samples):
        raise InputError(f"the training images of {data.path} have no objects to learn from")
    bands = _bands_of(data, settings)
    torch.manual_seed(settings.recipe.seed)
    options = settings.model_options | {"in_channels": bands.channels}
    model = start_model(settings.model, settings.init, data.class_names, **options)

    tile = settings.tile
    if tile is None:  # the papers resize whole images
        tile = 0 if settings.recipe_name == "paper" else choose_tile(data, size)
    if tile:
        say(f"Cutting tiles of {tile} px from the images. --tile 0 would resize them whole.")
    model.adapt_to([view for sample in samples for view in _in_input(sample, model, size, tile)])
    tiling = Tiling(tile, 0) if tile else tiling_of_whole_images(samples, size, model.input_shape)
    about = settings.model, asdict(model.config), data.class_names, data.class_ids, size
    return model, ModelCard(
        *about, settings.init, settings.holdout, bands, tiling, save_split(data)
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


def _in_input(sample: Sample, model: DetectionModel, size: int, tile: int) -> list[Objects]:
    shape = (tile, tile) if tile else sample.shape
    views = objects_by_tile(sample, tile) if tile else [sample.objects]
    fitted = model.input_shape(*shape, size)
    return [Objects(rescale_boxes(boxes, shape, fitted), labels) for boxes, labels in views]
