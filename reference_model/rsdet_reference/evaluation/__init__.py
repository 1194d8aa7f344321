"""Scoring a detector."""

from rsdet_reference.evaluation.evaluate import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
