"""Pictures of an evaluation."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.lines import Line2D

from rsdet_reference.files import save_figure
from rsdet_reference.imagery.lettering import lettering_of
from rsdet_reference.tables import scores_in_words


class ByScore(NamedTuple):
    """All detections, best first, with the hits up to each."""

    scores: np.ndarray
    hits: np.ndarray
    objects: int

    def at(self, score: float) -> tuple[float, float]:
        """Recall and precision. There is no precision above the best score."""
        count = int((self.scores >= np.float32(score)).sum())
        hits = self.hits[count - 1] if count else np.nan
        return hits / max(1, self.objects), hits / max(1, count)


def save_plots(
    folder: Path,
    names: Sequence[str],
    curves: np.ndarray,
    by_score: ByScore,
    confusion: np.ndarray,
    point: tuple[float | None, float | None],
    thresholds: Sequence[float],
) -> None:
    """`point` is the recall and precision at the classes' thresholds."""
    at = scores_in_words(thresholds)
    folder.mkdir(parents=True, exist_ok=True)
    lettering = lettering_of(*names)
    fontManager.addfont(lettering.font_file)  # matplotlib's own list may be older than the font
    families = ["DejaVu Sans", FontProperties(fname=lettering.font_file).get_name()]
    # A $ in a class name is a $.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": families}):
        figures = {
            "precision_recall.png": _precision_recall(lettering.names, curves, by_score, point, at),
            "confusion_matrix.png": _confusion_matrix(lettering.names, confusion, at),
        }
        for name, figure in figures.items():
            figure.text(0, -0.1, "\n".join(lettering.drawn_legend), va="top")
            save_figure(figure, folder / name, dpi=120, bbox_inches="tight")


def _precision_recall(
    names: Sequence[str], curves: np.ndarray, by_score: ByScore, point: Any, at: str
) -> Figure:
    figure = Figure(figsize=(6, 5))
    axes = figure.add_subplot(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    recall, present = np.linspace(0, 1, curves.shape[1]), curves[:, 0] >= 0
    labels = [f"{names[i]} {100 * curves[i].mean():.1f}" for i in np.flatnonzero(present).tolist()]
    lines = [axes.plot(recall, curve, linewidth=1)[0] for curve in curves[present]]
    if lines:
        lines += axes.plot(recall, curves[present].mean(axis=0), "k", linewidth=2.5)
        labels.append(f"all classes {100 * curves[present].mean():.1f}")
    lines += _mark_scores(axes, by_score)
    lines += axes.plot(*np.array(point, float), "r*", markersize=14, clip_on=False)
    labels += ["all objects, at each score", f"at {at}"]
    columns = 1 + len(lines) // 25
    axes.legend(lines, labels, title="AP50", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    axes.set_title("Precision and recall at IoU 0.5")
    axes.grid(alpha=0.3)
    return figure


def _mark_scores(axes: Axes, by_score: ByScore) -> list[Line2D]:
    """What each threshold would give, over all objects and without AP's smoothing."""
    curve = np.array([by_score.at(score) for score in np.linspace(0, 1, 201)])
    lines, last = axes.plot(*curve.T, ":", color="dimgrey"), (np.inf, np.inf)
    for score in np.arange(9, 0, -1) / 10:
        if math.dist(point := by_score.at(score), last) > 0.06:  # or the texts would overlap
            axes.plot(*(last := point), "o", color="dimgrey", markersize=4)
            axes.annotate(f"{score:g}", point, (-4, -11), textcoords="offset points", ha="right")
    return lines


def _confusion_matrix(names: Sequence[str], confusion: np.ndarray, at: str) -> Figure:
    side = min(2.5 + 0.4 * len(confusion), 30)
    figure = Figure(figsize=(side, side))
    axes = figure.add_subplot(xlabel="detected as", ylabel="true class")
    shares = confusion / confusion.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(confusion)), [*names, "missed"], rotation=45, ha="right")
    axes.set_yticks(range(len(confusion)), [*names, "background"])
    for row, column in zip(*confusion.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(confusion[row, column]), color=colour, ha="center", va="center")
    axes.set_title(f"Counts at IoU 0.5 and {at}")
    return figure
