"""Training batches that depend only on the seed and the epoch, and not on who loads them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rsdet_reference.boxes import Objects, clip_boxes
from rsdet_reference.config import Recipe
from rsdet_reference.data.augment import AUGMENTATIONS, Example
from rsdet_reference.data.dataset import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.images import load_image

Batch = tuple[Tensor, list[Objects]]  # uint8 images


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Draw(NamedTuple):
    sample: int
    seed: int
    size: int


class Batches:
    """Gives the batches of any epoch."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe, workers: int) -> None:
        self._plan = _Plan(len(samples), recipe)
        self._loader = DataLoader(
            _Examples(samples, recipe),
            sampler=self._plan,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
        )

    def __len__(self) -> int:
        return len(self._plan)

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        self._plan.epoch = epoch
        for batch in self._loader:
            if isinstance(batch, InputError):
                raise batch
            yield batch


class _Plan:
    """Which images go together, and how each is to be augmented."""

    def __init__(self, count: int, recipe: Recipe) -> None:
        self.count, self.recipe, self.epoch = count, recipe, 0

    def __len__(self) -> int:
        return -(-self.count // self.recipe.batch)

    def __iter__(self) -> Iterator[list[Draw]]:
        seed, batch = self.recipe.seed, self.recipe.batch
        random = np.random.default_rng([seed, self.epoch])
        order = random.permutation(self.count).tolist()
        for start in range(0, self.count, batch):
            size = self.recipe.size
            if jitter := self.recipe.size_jitter:
                size = 32 * round(size * random.uniform(1 - jitter, 1 + jitter) / 32)
            chosen = order[start : start + batch]
            yield [Draw(i, seed_from(seed, self.epoch, i), size) for i in chosen]


class _Examples(torch.utils.data.Dataset[Batch | InputError]):
    def __init__(self, samples: Sequence[Sample], recipe: Recipe) -> None:
        # As arrays: a spawned worker would need a file descriptor for each tensor.
        self.samples = [
            (s.path, s.objects.boxes.numpy(), s.objects.labels.numpy()) for s in samples
        ]
        self.augment = AUGMENTATIONS[recipe.augmentation]

    def __getitem__(self, draws: list[Draw]) -> Batch | InputError:
        try:
            images, objects = zip(*map(self._example, draws), strict=True)
        except InputError as error:
            return error  # raised in a worker, it would come out wrapped in a traceback
        return torch.stack(images), list(objects)

    def _example(self, draw: Draw) -> Example:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.seed)
            return self.augment(*self._load(draw.sample), draw.size, self._load_any)

    def _load_any(self) -> Example:
        return self._load(int(torch.randint(len(self.samples), ())))

    def _load(self, index: int) -> Example:
        path, boxes, labels = self.samples[index]
        image = load_image(path)
        clipped = clip_boxes(torch.from_numpy(boxes), image.shape[2], image.shape[1])
        return image, Objects(clipped, torch.from_numpy(labels))


def _unchanged(batch: Any) -> Any:
    """The default would rebuild each batch, looking for arrays to convert."""
    return batch
