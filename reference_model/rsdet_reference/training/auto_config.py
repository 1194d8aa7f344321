"""What a recipe that trains on crops leaves to the data: scale, levels, queries and length."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rsdet_reference.config import DetrConfig, Recipe
from rsdet_reference.config.run_options import RunOptions
from rsdet_reference.console import say
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.loading.tiles import draws_in_an_epoch, objects_by_tile
from rsdet_reference.errors import InputError
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.inference.crowds import QUERIES_FOR_AN_OBJECT
from rsdet_reference.models.detr.coder import NormalizedBoxCoder
from rsdet_reference.models.detr.model import MOST_QUERIES, coder_of
from rsdet_reference.models.presets import model_config
from rsdet_reference.models.starting_weights import card_of
from rsdet_reference.training.fit_scale import fit_zoom
from rsdet_reference.training.settings import Settings

_LONGEST_ON_TWO_LEVELS = 256  # pixels of the input
_LEAST_STEPS_IN_AN_EPOCH, _STEPS, _MOST_EPOCHS = 200, 12_000, 10


def auto_config(settings: Settings, options: RunOptions, data: Dataset) -> Settings:
    """With all that `options` don't give chosen for the training images."""
    recipe, samples = settings.recipe, data.require_split("train")
    if settings.tile == 0 or not recipe.crop:
        return replace(settings, recipe=replace(recipe, crop=0))
    if not any(len(sample.objects.labels) for sample in samples):
        return settings
    scale, size, median, longest = fit_zoom(
        data, recipe.most_zoom, options.given.get("size"), settings.tile
    )
    crop = min(max(recipe.crop, 32 * math.ceil(longest / 28)), 32 * math.ceil(size / 32))
    recipe = replace(replace(recipe, size=size, crop=crop), **options.of(Recipe))
    config = _levels_and_queries(settings, samples, scale, longest) | settings.model_options
    recipe = _with_length(recipe, options, samples, scale)
    refuse_crops(shown := model_config(settings.model, **config), recipe)
    say(
        f"The median object is {median:.0f} px wide, so images are zoomed by "
        f"{size / scale.tile:.2g}. {settings.model} learns on crops of {recipe.crop} px"
        + (f", with strides {list(shown.strides)} and {shown.queries} queries.")
    )
    return replace(settings, tile=scale.tile, recipe=recipe, model_options=config)


def refuse_crops(config: object, recipe: Recipe) -> None:
    """Where a model would learn on them, and then find nothing in a whole image."""
    in_shares = isinstance(config, DetrConfig) and coder_of(config) is NormalizedBoxCoder
    if in_shares and 0 < recipe.crop < recipe.size:
        raise InputError(
            f"this DETR measures boxes in shares of its input, so what it learns on crops of "
            f"{recipe.crop} px fails at {recipe.size} px; give --relative-boxes, or --crop 0"
        )


def _levels_and_queries(
    settings: Settings, samples: list[Sample], scale: Scale, longest: float
) -> dict[str, Any]:
    config = model_config(settings.model)
    if not isinstance(config, DetrConfig):
        return {}
    tiles = [(s, scale.tile_for(s.shape, s.place, s.path) or s.shape) for s in samples]
    counts = [len(view.labels) for own in tiles for view in objects_by_tile(*own)]
    wanted = 50 * math.ceil(QUERIES_FOR_AN_OBJECT * np.percentile(counts, 99) / 50)
    strides = sorted({*config.strides, *[32] * (longest > _LONGEST_ON_TWO_LEVELS)})
    if earlier := card_of(settings.init):
        strides = list(earlier.config.get("strides", DetrConfig.strides))
    return {"strides": strides, "queries": max(config.queries, min(wanted, MOST_QUERIES))}


def _with_length(
    recipe: Recipe, options: RunOptions, samples: list[Sample], scale: Scale
) -> Recipe:
    """A few images need many more passes than a large dataset, but not a line and a score each."""
    if "epochs" in options.given:
        return recipe
    crops = scale.resized(recipe.size, recipe.crop)
    steps = sum(draws_in_an_epoch(sample, crops) for sample in samples) / recipe.batch
    repeats = options.given.get("repeats") or math.ceil(_LEAST_STEPS_IN_AN_EPOCH / steps)
    if not options.length:
        recipe = replace(
            recipe, epochs=None, steps=min(_STEPS, _MOST_EPOCHS * math.ceil(steps * repeats))
        )
    return replace(recipe, repeats=repeats)
