"""Which block helps: training combinations of switches over several seeds, and comparing them."""

from rsdet_reference.ablation.activations import draw_activations
from rsdet_reference.ablation.compare import compare_results
from rsdet_reference.ablation.run import ablate

__all__ = ["ablate", "compare_results", "draw_activations"]
