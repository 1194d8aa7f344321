"""Training a detector."""

from rsdet_reference.training.run import train

__all__ = ["train"]
