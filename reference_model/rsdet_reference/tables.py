"""Reports as tables, for people to read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from rsdet_reference.console import results, say

_MOST_NAMES = 20


def print_evaluation(report: dict[str, Any]) -> None:
    results.print(
        f"{report['images']} {report['split']} images, scored in percent, "
        f"with up to {report['max_detections']} detections for each image and class"
    )
    if report["missing_images"]:
        results.print(f"{report['missing_images']} more belong to this split, and are missing")
    names = ["AP50", "AP75", "AP", "APs", "APm", "APl"]
    _print(["", *names], [["all classes", *(_percent(report[name]) for name in names)]])
    results.print(
        f"By the overlap of {'rotated' if report['oriented'] else 'upright'} boxes. "
        f"Pascal VOC's AP50: {_percent(report['AP50_all_point'])} from all points, "
        f"{_percent(report['AP50_11_point'])} from 11"
    )
    _print(
        ["class", "objects", "AP50", "AP", "threshold", "counted", "error of the count"],
        (
            [
                row["class"],
                str(row["objects"]),
                _percent(row["AP50"]),
                _percent(row["AP"]),
                f"{row['threshold']:.2f}",
                str(row["counted"]),
                _percent(row["count_error"], "+"),
            ]
            for row in report["per_class"]
        ),
    )
    sizes = {"small": "under 0.12%", "medium": "up to 0.5%", "large": "above 0.5%"}
    _print(
        ["share of the image", "objects", "AP50", "AP", "missed"],
        (
            [f"{size}, {sizes[size]}", str(row["objects"])]
            + [_percent(row[name]) for name in ("AP50", "AP", "miss_rate")]
            for size, row in report["by_size"].items()
        ),
    )
    at = scores_in_words([row["threshold"] for row in report["per_class"]])
    results.print(
        f"At IoU {report['iou']:g} and {at}: "
        f"precision {_percent(report['precision'])}, recall {_percent(report['recall'])}, "
        f"missed {_percent(report['miss_rate'])}\n"
        f"Counted {report['counted']:,} for {report['objects']:,} objects, "
        f"off by {report['count_mae']:.1f} an image on average\n"
        f"{report['images_per_second']:.1f} images per second, at batch 1"
    )


def scores_in_words(thresholds: Sequence[float]) -> str:
    return f"score {thresholds[0]:g}" if len(set(thresholds)) == 1 else "each class's threshold"


def print_check(report: dict[str, Any]) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)

    published = report["own_split"] and report["format"] != "nwpu"  # whose reader makes ours
    origin = "The dataset's split" if published else "Our split, as it has none"
    origin += ", with blocks of ground held out" * report["by_blocks"]
    results.print(
        f"{report['format']} labels: {report['images']:,} images, {report['objects']:,} objects, "
        f"{report['ignored']:,} ignored boxes\n"
        f"{origin}: {listed(report['splits'])}\nBands: {listed(report['kinds']) or '–'}",
        soft_wrap=True,
    )
    columns = ["objects", "train", "val", "test", "small", "medium", "large"]
    rows = ([row["class"], *(f"{row[name]:,}" for name in columns)] for row in report["classes"])
    _print(["class", *columns], rows)
    results.print("A box is small below 32 × 32 px of area, and large from 96 × 96.")
    if report["rotated"]:
        results.print(
            f"{report['rotated']:,} objects are rotated boxes or polygons. Train with --oriented "
            "to find them as rotated boxes; otherwise the upright boxes around them are learned."
        )
    for problem in report["problems"]:
        counts = list(Counter(problem["names"]).items())
        lines = [
            name + (f" ({count})" if count > 1 else "") for name, count in counts[:_MOST_NAMES]
        ]
        lines += ["… --json lists them all"] if len(counts) > _MOST_NAMES else []
        title = f"{problem['what']} ({len(problem['names'])}):"
        results.print("\n  ".join([title, *lines]), soft_wrap=True)
    results.print(f"Contact sheet: {report['contact_sheet']}", soft_wrap=True)
    print_legend(report["legend"])


def print_legend(legend: dict[str, str]) -> None:
    if legend:
        names = ", ".join(f"{number} = {name}" for number, name in legend.items())
        say(f"No installed font has these names, so pictures show numbers: {names}")


def print_export(report: dict[str, Any]) -> None:
    if report["int8"]:
        check = (
            f"AP on {report['images']} {report['split']} images is {_percent(report['AP'])}, "
            f"and {_percent(report['AP_pytorch'])} in PyTorch"
        )
    else:
        check = f"It differs from PyTorch by {report['difference']:.1g}"
    results.print(f"Wrote {report['path']}. {check}.", soft_wrap=True)


def print_info(report: dict[str, Any]) -> None:
    size = report["size"]
    results.print(f"{report['model']}, {report['classes']} classes, one {size}×{size} image")
    _print(
        ["part", "parameters", "GMACs", "GFLOPs"],
        (
            [name, f"{part['parameters']:,}", f"{part['gmacs']:.2f}", f"{part['gflops']:.2f}"]
            for name, part in (*report["parts"].items(), ("total", report))
        ),
    )
    skipped = (name.partition("::")[2] for name in sorted(report["uncounted"]))
    results.print(f"Operators that are not counted: {', '.join(skipped)}")


def _print(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(header[0], box=box.SIMPLE_HEAD)
    for name in header[1:]:
        table.add_column(name, justify="right")
    for row in rows:
        table.add_row(*row)
    results.print(table)


def _percent(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{100 * value:{sign}.1f}"
