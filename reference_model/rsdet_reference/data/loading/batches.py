"""Training batches that depend only on the seed and the epoch, and not on who loads them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rsdet_reference.boxes import Objects
from rsdet_reference.config import Recipe
from rsdet_reference.data.loading.augment import AUGMENTATIONS, Example, rotated, thinned
from rsdet_reference.data.loading.images import Sources
from rsdet_reference.data.loading.tiles import draws_in_an_epoch
from rsdet_reference.data.sample import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import RGB, Bands
from rsdet_reference.imagery.scale import Scale

Batch = tuple[Tensor, list[Objects]]

_DECODED_BYTES = 1536 * 2**20  # kept by all workers together
_SCENES_AT_ONCE = 8
# Python 3.14's own choice on Linux would import the user's script again, and share no memory.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Draw(NamedTuple):
    sample: int
    seed: int
    size: int


class Batches:
    """Gives the batches of any epoch."""

    def __init__(
        self,
        samples: Sequence[Sample],
        recipe: Recipe,
        workers: int,
        bands: Bands = RGB,
        scale: Scale | None = None,
        share: tuple[int, int] = (0, 1),
        most_objects: int | None = None,
    ) -> None:
        """`share` is this process's rank, and the number of processes that split each batch."""
        if scale and recipe.crop:
            scale = scale.resized(recipe.size, recipe.crop)
            recipe = replace(recipe, size=recipe.crop)
        draws = [recipe.repeats * draws_in_an_epoch(s, scale, most_objects) for s in samples]
        self._plan = _Plan(draws, recipe, *share)
        forks = workers > 0 and _START_METHOD == "fork"
        memory = _DECODED_BYTES // (1 if forks else max(1, workers)) // share[1]
        sources = Sources(samples, bands, scale, memory, recipe.size, shared=forks)
        self._loader = DataLoader(
            _Examples(sources, recipe, most_objects),
            sampler=self._plan,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context=_START_METHOD if workers else None,
        )

    def __len__(self) -> int:
        return len(self._plan)

    def of_epoch(self, epoch: int, done: int = 0) -> Iterator[Batch]:
        """Its batches after the first `done`."""
        self._plan.epoch, self._plan.done = epoch, done
        for batch in self._loader:
            if isinstance(batch, InputError):
                raise batch
            yield batch


class _Plan:
    """Which images go together, and how each is to be augmented."""

    def __init__(self, draws: list[int], recipe: Recipe, rank: int, ranks: int) -> None:
        """`draws` says how often an epoch draws from each image."""
        self.draws, self.recipe, self.epoch, self.done = draws, recipe, 0, 0
        self.rank, self.ranks = rank, ranks

    def __len__(self) -> int:
        return -(-sum(self.draws) // self.recipe.batch)

    def __iter__(self) -> Iterator[list[Draw]]:
        seed, batch = self.recipe.seed, self.recipe.batch
        random = np.random.default_rng([seed, self.epoch])
        images, order = random.permutation(len(self.draws)).tolist(), []
        # A scene's tiles come close together, while it is still decoded.
        for start in range(0, len(images), _SCENES_AT_ONCE):
            near = images[start : start + _SCENES_AT_ONCE]
            order += random.permutation([i for i in near for _ in range(self.draws[i])]).tolist()
        order += (order * self.ranks)[: -len(order) % self.ranks]  # no process may get nothing
        for start in range(0, len(order), batch):
            size = self.recipe.size
            if jitter := self.recipe.size_jitter:
                size = 32 * round(size * random.uniform(1 - jitter, 1 + jitter) / 32)
            chosen = list(enumerate(order[start : start + batch], start))[self.rank :: self.ranks]
            if start >= self.done * batch:
                yield [Draw(i, seed_from(seed, self.epoch, place), size) for place, i in chosen]


class _Examples(torch.utils.data.Dataset[Batch | InputError]):
    def __init__(self, sources: Sources, recipe: Recipe, most_objects: int | None) -> None:
        self.sources, self.augment = sources, AUGMENTATIONS[recipe.augmentation]
        self.rotation, self.most_objects = recipe.rotation, most_objects
        weights = sources.weights()
        if recipe.augmentation != "collage" or not weights.any():
            weights = np.ones(len(sources))
        self.chances = np.cumsum(weights / weights.sum())

    def __getitem__(self, draws: list[Draw]) -> Batch | InputError:
        try:
            images, objects = zip(*map(self._example, draws), strict=True)
        except InputError as error:
            return error  # raised in a worker, it would come out wrapped in a traceback
        return torch.stack(images), list(objects)

    def _example(self, draw: Draw) -> Example:
        def another() -> Example:
            index = int(np.searchsorted(self.chances[:-1], torch.rand(()).item(), "right"))
            return self._load(draw.sample if self.sources.is_dear(index) else index)

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.seed)
            example = self.augment(*self._load(draw.sample), draw.size, another)
            return thinned(*example, self.most_objects) if self.most_objects else example

    def _load(self, index: int) -> Example:
        image, objects = self.sources.load(index)
        turns = objects.corners is not None and torch.rand(()) < self.rotation
        return rotated(image, objects) if turns else (image, objects)


def _unchanged(batch: Any) -> Any:
    """The default would rebuild each batch, looking for arrays to convert."""
    return batch
