"""An ablation's runs as one table and one plot."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure
from scipy.stats import t, ttest_ind_from_stats

from rsdet_reference.config.changes import LENGTHS
from rsdet_reference.files import save_figure, writing

METRICS = ("AP50", "AP", "APs")
Row = dict[str, Any]


def summarise(runs: Sequence[Row]) -> list[Row]:
    """A row for each variant: means, sample deviations, and Welch's comparison with the first."""
    rows: list[Row] = []
    for variant in dict.fromkeys(run["variant"] for run in runs):
        scored = [run for run in runs if run["variant"] == variant and "AP" in run]
        row = {"variant": variant, "seeds": len(scored)}
        row |= {name: scored[0][name] if scored else None for name in ("parameters", "gflops")}
        for metric in METRICS:
            values = [run[metric] for run in scored if run[metric] is not None]
            row[metric] = fmean(values) if values else None
            row[f"{metric}_std"] = stdev(values) if len(values) > 1 else None
            row[f"{metric}_p"] = _p_value(row, rows[0], metric) if rows else None
            change = _change(row, rows[0], metric) if rows else (None, None)
            row[f"{metric}_change"], row[f"{metric}_margin"] = change
        rows.append(row)
    return rows


def _change(row: Row, baseline: Row, metric: str) -> tuple[float | None, float | None]:
    """The difference of the means, and half the width of its 95% confidence interval."""
    if row[metric] is None or baseline[metric] is None:
        return None, None
    change = row[metric] - baseline[metric]
    if _p_value(row, baseline, metric) is None:
        return change, None
    sides = [
        (side[f"{metric}_std"] ** 2 / side["seeds"], side["seeds"]) for side in (row, baseline)
    ]
    variance = sum(own for own, _ in sides)
    freedom = variance**2 / sum(own**2 / (seeds - 1) for own, seeds in sides)
    return change, float(t.ppf(0.975, freedom)) * math.sqrt(variance)


def _p_value(row: Row, baseline: Row, metric: str) -> float | None:
    sides = [(side[metric], side[f"{metric}_std"], side["seeds"]) for side in (row, baseline)]
    if any(std is None for _, std, _ in sides) or not any(std for _, std, _ in sides):
        return None
    p = float(ttest_ind_from_stats(*sides[0], *sides[1], equal_var=False).pvalue)
    return None if math.isnan(p) else p


def as_markdown(rows: Sequence[Row]) -> str:
    def shown(value: float | None, pattern: str, scale: float = 1) -> str:
        return "–" if value is None else format(value * scale, pattern)

    def cells(row: Row) -> list[str]:
        scores = [
            shown(row[m], ".1f", 100)
            + (f" ± {100 * row[f'{m}_std']:.1f}" if row[f"{m}_std"] else "")
            for m in METRICS
        ]
        tests = [shown(row[f"{metric}_p"], ".2g") for metric in METRICS]
        changes = [
            shown(row[f"{m}_change"], "+.1f", 100)
            + (f" ± {100 * row[f'{m}_margin']:.1f}" if row[f"{m}_margin"] else "")
            for m in METRICS
        ]
        cost = shown(row["parameters"], ","), shown(row["gflops"], ".2f")
        time = shown(row.get("latency_ms"), ".1f")
        return [row["variant"], str(row["seeds"]), *scores, *cost, *tests, *changes, time]

    header = [
        "Switches on",
        "Seeds",
        *METRICS,
        "Parameters",
        "GFLOPs",
        *(f"p, {m}" for m in METRICS),
        *(f"Change in {m}, 95%" for m in METRICS),
        "Milliseconds",
    ]
    lines = [header, ["---"] * len(header), *map(cells, rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _against_ours(rows: Sequence[Row]) -> str:
    """The table tests each row against the baseline. A user's block also meets ours."""
    by_places = {frozenset(row["variant"].split("+")): row for row in rows}
    lines = []
    for row in (row for row in rows if "=" in row["variant"] and row["AP"] is not None):
        ours = by_places.get(frozenset(row["variant"].partition("=")[0].split("+")))
        if ours and ours["AP"] is not None:
            p = _p_value(row, ours, "AP")
            change = f"{100 * (row['AP'] - ours['AP']):+.1f} AP" + (f", p = {p:.2g}" if p else "")
            lines.append(f"\n{row['variant']} against {ours['variant']}: {change}.\n")
    return "".join(lines)


def _caption(settings: Row, other_backbones: bool) -> str:
    length = " or ".join(f"{settings[n]:g} {n}" for n in LENGTHS if settings[n])
    biased = " They also chose each run's epoch." * (
        settings["split"] == "val" and settings["weights"] == "best"
    )
    theirs = ", or a row's own backbone's" * (settings["init"] != "none" and other_backbones)
    return (
        f"{settings['model']} with the {settings['recipe_name']} recipe, {length} at "
        f"{settings['size']} px, from the starting weights `{settings['init']}`{theirs}. "
        f"Scored on the {settings['split']} images, in percent.{biased}"
    )


def summary_text(rows: Sequence[Row], settings: Row) -> str:
    caption = _caption(settings, any("backbone=" in row["variant"] for row in rows))
    return f"{as_markdown(rows)}{_against_ours(rows)}\n{caption}\n"


def save_summary(folder: Path, rows: Sequence[Row], settings: Row) -> None:
    with writing(folder / "ablation.md") as partial:
        partial.write_text(summary_text(rows, settings), encoding="utf-8")
    with writing(folder / "ablation.csv") as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    figure = Figure(figsize=(10, 1.2 + 0.35 * len(rows)), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(METRICS), sharey=True), METRICS, strict=True):
        means = [math.nan if row[metric] is None else 100 * row[metric] for row in rows]
        spreads = [100 * (row[f"{metric}_std"] or 0) for row in rows]
        axes.axvline(means[0], color="grey", linewidth=1)
        axes.errorbar(means, range(len(rows)), xerr=spreads, fmt="o", capsize=3)
        axes.set_yticks(range(len(rows)), [row["variant"] for row in rows])
        axes.set(xlabel=f"{metric}, mean ± standard deviation", ylim=(len(rows) - 0.5, -0.5))
    save_figure(figure, folder / "ablation.png", dpi=110)
