"""Decoded images in one piece of memory, which forked loader workers share."""

import math
import mmap
import multiprocessing
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.imagery import Window
from rsdet_reference.imagery.scene import cut

_LOCKS = 32  # so that workers rarely wait for the decoding of another image than their own


class ImageCache:
    """A ring, in which the oldest images make way. A spawned worker gets a ring of its own."""

    def __init__(self, count: int, size: int, dtype: str, shared: bool = False) -> None:
        self._arguments = count, size, dtype
        self._values = np.frombuffer(
            mmap.mmap(-1, size + 8), dtype, size // np.dtype(dtype).itemsize
        )
        # Each image's start, counted over all rounds, and its shape. A last row has the next start.
        self._table = np.frombuffer(mmap.mmap(-1, 32 * (count + 1)), np.int64).reshape(-1, 4)
        make: Callable[[], AbstractContextManager[Any]] = nullcontext
        make = multiprocessing.get_context("fork").Lock if shared else make
        self._lock, *self._decoding = (make() for _ in range(1 + _LOCKS))

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageCache, self._arguments

    def read(self, index: int, window: Window, decode: Callable[[], Tensor]) -> Tensor:
        with self._decoding[index % _LOCKS]:
            with self._lock:
                start, *shape = self._table[index].tolist()
                if shape[0] and start + len(self._values) >= self._table[-1, 0]:
                    return torch.from_numpy(cut(self._at(start, shape), window).copy())
            if (image := decode()).numel() <= len(self._values):
                with self._lock:
                    self._put(index, image)
            return cut(image, window)

    def _put(self, index: int, image: Tensor) -> None:
        start, size = int(self._table[-1, 0]), len(self._values)
        if start % size + image.numel() > size:
            start += -start % size
        self._table[-1, 0], self._table[index] = start + image.numel(), [start, *image.shape]
        self._at(start, list(image.shape))[:] = image.numpy()

    def _at(self, start: int, shape: list[int]) -> np.ndarray:
        return self._values[start % len(self._values) :][: math.prod(shape)].reshape(shape)
