"""Choosing the scores from which a detection counts as an object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rsdet_reference.data import Sample
from rsdet_reference.data.loading.tiles import inputs_in_a_scan, tile_of
from rsdet_reference.errors import InputError
from rsdet_reference.evaluation.matching import Comparison, compare
from rsdet_reference.geo.regions import as_region, centres_of
from rsdet_reference.imagery import Shape, Window
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.inference import Detector
from rsdet_reference.models.weights import ModelCard

_LEAST_F1 = 0.1  # below it a model has learned too little for its scores to mean anything
_LOWEST_SCORE = 0.01
_TILES_A_SIDE = 2  # of a part of a scene


def with_thresholds(
    card: ModelCard, compared: Comparison, weights: np.ndarray | None = None
) -> ModelCard:
    """For each class the score at which it has as many detections as objects.

    Its misses and false alarms then cancel, so that its count is unbiased. Of the scores that do
    so within half a standard error, it gets the nearest to the one with the best overall F1.
    A class without objects gets that one, or more if that gives false alarms.
    `weights` says for how many images each one stands.
    """
    weights = np.ones(len(compared.pixels)) if weights is None else weights
    order = compared.best_first[compared.counts[compared.best_first]]
    scores, labels = (own.numpy()[order] for own in (compared.found.scores, compared.found.labels))
    shares, classes = weights[compared.image_of_found[order]], compared.num_classes
    true, is_hit = weights[compared.image_of_object], compared.matches[order] >= 0
    objects, squares = (np.bincount(compared.objects.labels, true**n, classes) for n in (1, 2))

    cuts, counted, hits = _cuts(scores, shares, shares * is_hit)
    f1 = 2 * hits / (counted + objects.sum())
    if not len(f1) or f1.max() < _LEAST_F1:
        return replace(card, threshold=None, thresholds=None)
    for_all, by_class = cuts[f1.argmax()], []
    for label, wanted in enumerate(objects):
        own = labels == label
        # A count's variance comes from its misses and false alarms.
        changes = shares[own] ** 2 * np.where(is_hit[own], -1, 1)
        cuts, counted, variances = _cuts(scores[own], shares[own], changes)
        if wanted and len(cuts):
            even = (errors := abs(counted - wanted)).argmin()
            noise = max(0, squares[label] + variances[even]) ** 0.5
            as_good = cuts[errors <= max(errors[even], noise / 2)]
            by_class.append(np.clip(for_all, as_good.min(), as_good.max()))
        else:
            by_class.append(max(for_all, min(1, 1.01 * scores[own].max(initial=0))))
    shortened = [float(f"{score:.4g}") for score in (for_all, *by_class)]
    return replace(card, threshold=shortened[0], thresholds=shortened[1:])


def with_thresholds_on(detector: Detector, samples: Sequence[Sample], inputs: int) -> ModelCard:
    """From a random few of these images, or of the parts of large scenes, so that it is quick.

    Those with rare classes are drawn more often and then count for less (priority sampling).
    """
    card, classes = detector.card, len(detector.class_names)
    parts = [part for sample in samples for part in _parts_of(sample, card.scale)]
    totals = np.bincount(np.concatenate([labels for *_, labels in parts]), minlength=classes)
    chances = np.array([1 / len(parts) + (1 / totals[labels]).sum() for *_, labels in parts])
    lots = np.random.default_rng(0).random(len(parts)) / chances
    drawn, found, limit = {}, [], np.inf
    for index in np.argsort(lots):
        if inputs <= 0:
            limit = lots[index]
            break
        part = parts[index][0].within(as_region(parts[index][1]))
        try:
            found.append(detector.run(part.path, [_LOWEST_SCORE] * classes, {}, part.region))
        except InputError:  # such as one too dark to tell its unit; it must not end a run
            continue
        drawn[index], inputs = part, inputs - inputs_in_a_scan(part, card.scale)
    if not drawn:
        return card
    weights = 1 / np.minimum(1, limit * chances[list(drawn)])
    return with_thresholds(card, compare(list(drawn.values()), found, classes), weights)


def _cuts(scores: np.ndarray, *amounts: np.ndarray) -> list[np.ndarray]:
    """The thresholds midway between scores that come best first, and the sums above each."""
    following = np.append(scores[1:], 0)[: len(scores)]
    apart = scores > following
    return [(scores + following)[apart] / 2, *(own.cumsum()[apart] for own in amounts)]


def _parts_of(sample: Sample, scale: Scale | None) -> Iterator[tuple[Sample, Window, np.ndarray]]:
    """Windows that divide an image, each with the labels of the objects in it."""
    tile: Shape = tile_of(sample, scale) or sample.shape
    height, width = (_TILES_A_SIDE * max(1, side) for side in tile)
    rows, columns = -(-sample.shape[0] // height), -(-sample.shape[1] // width)
    objects = sample.objects
    x, y = (centres_of(objects) // [width, height]).clip(0, [columns - 1, rows - 1]).T
    order = np.argsort(cells := y * columns + x, kind="stable")
    starts = np.searchsorted(cells[order], np.arange(1, rows * columns))
    for cell, labels in enumerate(np.split(objects.labels.numpy()[order], starts)):
        window = Window(cell % columns * width, cell // columns * height, width, height)
        if rows and (sample.region is None or sample.region.intersects(as_region(window))):
            yield sample, window, labels
