"""Scoring a detector."""

from rsdet_reference.evaluation.evaluate import (
    Evaluation,
    average_precisions,
    evaluate,
    score_detections,
)

__all__ = ["Evaluation", "average_precisions", "evaluate", "score_detections"]
