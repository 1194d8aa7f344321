"""Scoring a detector."""

from rsdet_reference.evaluation.evaluate import Evaluation, average_precisions, evaluate

__all__ = ["Evaluation", "average_precisions", "evaluate"]
