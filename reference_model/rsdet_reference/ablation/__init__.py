"""Training combinations of switches over several seeds, to one table."""

from rsdet_reference.ablation.run import ablate

__all__ = ["ablate"]
