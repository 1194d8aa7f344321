"""Each row's change from the baseline, and how far chance could have moved it."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.stats import t

from rsdet_reference.evaluation.coco_metrics import coco_metrics, without_each_group
from rsdet_reference.evaluation.matching import Comparison

METRICS = ("AP50", "AP", "APs")
JACKKNIFE = "AP_without_each_group"
Row = dict[str, Any]


def scores_of(compared: Comparison) -> Row:
    """What a run brings to the statistics."""
    return coco_metrics(compared).summary | {JACKKNIFE: without_each_group(compared)}


def summarise(runs: Sequence[Row], paired: bool = False) -> list[Row]:
    """A row for each variant, of which the first is the baseline.

    The variance between seeds is pooled over all rows. `paired` says that the runs of one seed
    had the same batches, or began from one model. The luck that they share is then taken out.
    """
    names = list(dict.fromkeys(run["variant"] for run in runs))
    by_name = {name: [r for r in runs if r["variant"] == name and "AP" in r] for name in names}
    rows: list[Row] = []
    for name, scored in by_name.items():
        row = {"variant": name, "seeds": len(scored)}
        row |= {own: scored[0].get(own) if scored else None for own in ("parameters", "gflops")}
        for metric in METRICS:
            values = [run[metric] for run in scored if run[metric] is not None]
            row[metric] = fmean(values) if values else None
            row[f"{metric}_std"] = stdev(values) if len(values) > 1 else None
            change, variance, freedom = contrast(runs, metric, name, names[0], paired)
            row |= {f"{metric}_change": change, f"{metric}_margin": _margin(variance, freedom)}
            row[f"{metric}_p"] = p_value(change, variance, freedom)
        _, variance, freedom = contrast(runs, "AP", name, names[0], paired)
        row["AP_margin_all_rows"] = _margin(variance, freedom, len(names) - 1)
        row["AP_margin_with_images"] = None
        if variance and (by_images := _variance_over_images(scored, by_name[names[0]])):
            total = variance + by_images[0]  # with Satterthwaite's degrees of freedom
            freedom = total**2 / (variance**2 / freedom + by_images[0] ** 2 / by_images[1])
            # With few seeds, the further degrees of freedom alone could narrow it.
            margins = _margin(total, freedom, len(names) - 1), row["AP_margin_all_rows"]
            row["AP_margin_with_images"] = max(filter(None, margins))
        rows.append(row)
    return rows


def contrast(
    runs: Sequence[Row], metric: str, variant: str, other: str, paired: bool
) -> tuple[float | None, float | None, float]:
    """By least squares: one variant's lead over another, its variance and degrees of freedom."""
    runs = [run for run in runs if run.get(metric) is not None]
    names = list(dict.fromkeys(run["variant"] for run in runs))
    if variant == other or not {variant, other} <= {*names}:
        return None, None, 0
    seeds = sorted({run["seed"] for run in runs})[1:] if paired else []
    design = np.array(
        [[*(r["variant"] == n for n in names), *(r["seed"] == s for s in seeds)] for r in runs],
        float,
    )
    values, weights = np.array([run[metric] for run in runs]), np.zeros(design.shape[1])
    weights[[names.index(variant), names.index(other)]] = 1, -1
    inverse, freedom = np.linalg.pinv(design), len(runs) - np.linalg.matrix_rank(design)
    spread = np.square(values - design @ inverse @ values).sum().round(20) / max(1, freedom)
    variance = float(spread * np.square(weights @ inverse).sum())
    return float(weights @ inverse @ values), variance if freedom and spread else None, freedom


def p_value(change: float | None, variance: float | None, freedom: float) -> float | None:
    if change is None or not variance:
        return None
    return float(2 * t.sf(abs(change) / math.sqrt(variance), freedom))


def _margin(variance: float | None, freedom: float, rows: int = 1) -> float | None:
    """Half of an interval that holds for all of so many rows at once 95 times in 100 (Šidák)."""
    if not variance:
        return None
    return float(t.ppf((1 + 0.95 ** (1 / rows)) / 2, freedom)) * math.sqrt(variance)


def _variance_over_images(runs: Sequence[Row], others: Sequence[Row]) -> tuple[float, int] | None:
    """Of the difference of two means, had other images been drawn, and its degrees of freedom."""
    if not all(JACKKNIFE in run for run in (*runs, *others)):
        return None
    own, theirs = (np.array([r[JACKKNIFE] for r in side], float).mean(0) for side in (runs, others))
    if len(own) < 2 or np.isnan(own).any():
        return None
    return float((len(own) - 1) * np.var(own - theirs)), len(own) - 1
