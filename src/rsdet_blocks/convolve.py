"""Pickles of release 0.1 name this class."""

from torch.nn import Conv2d  # noqa: F401
