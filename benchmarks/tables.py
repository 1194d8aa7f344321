"""Copy the recorded results into the tables of the docs and the README."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from report import describe, shown_time

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "docs/benchmarks.md", "docs/blocks/README.md")]
MODES = ("forward", "fused", "backward")
Row = dict[str, Any]


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def hardware(report: Row) -> str:
    return describe(report["hardware"], report["versions"]["torch"])


def run_tables(rows: list[Row]) -> dict[str, str]:
    def figures(row: Row) -> list[str]:
        times = (shown_time(row, mode) for mode in MODES)
        return [f"{row['parameters']:,}", f"{row['gflops']:.2f}", *times, f"{row['kept_mib']:.1f}"]

    overview, layers, models, job = [], {}, [], ""
    for row in rows:
        name = row["name"]
        if row["job"]:
            overview.append([row["job"] * (row["job"] != job), linked(name), *figures(row)])
            job = row["job"]
        elif row["input"][1] == 3:
            models.append([name, *figures(row)])
        elif name not in layers or row["input"][-1] == 80:
            layers[name] = [name, "×".join(map(str, row["input"][1:])), *figures(row)]
    columns = ["Parameters", "GFLOPs", "Forward", "Fused", "Training", "Kept MiB"]
    return {
        "overview": markdown(["Job", "Block", *columns], overview),
        "layers": markdown(["Layer", "Input", *columns], layers.values()),
        "models": markdown(["Model", *columns], models),
    }


def linked(name: str) -> str:
    """With a link to the page that has the block in a heading."""
    for page in sorted(ROOT.glob("docs/blocks/*.md")):
        if re.search(rf"(?m)^##? .*\b{name.partition(',')[0]}\b", page.read_text("utf-8")):
            return f"[{name}]({page.name})"
    return name


def sweep_tables(report: Row) -> dict[str, str]:
    def cells(block: Row, key: str) -> str:
        return " / ".join(f"{block[key][cell]:.2f}" for cell in ("worst", "median", "best"))

    blocks, keys = report["blocks"], ("forward", "training", "memory")
    rows = ([name, *(cells(block, key) for key in keys)] for name, block in blocks.items())
    head = ["Block", "Forward speed", "Training speed", "Memory kept"]
    forward, training = (
        sorted(cell[mode] for block in blocks.values() for cell in block["cells"])
        for mode in keys[:2]
    )
    worst, median, best = training[0], training[len(training) // 2], training[-1]
    slow = [sum(ratio < 0.95 for ratio in ratios) for ratios in (forward, training)]
    means = [blocks["CondConv2d"][mode]["geometric_mean"] for mode in keys[:2]]
    return {
        "sweep": markdown(head, rows),
        "sweep summary": (
            f"Of the {len(training)} cells, {slow[0]} are under 0.95× forward, and {slow[1]} in "
            f"training. In the geometric mean CondConv2d is {means[0]:.2f}× as fast as timm's "
            f"forward, and {means[1]:.2f}× in training."
        ),
        "headline": (
            f"As imported, the blocks train {worst:.2f}× (worst), {median:.2f}× (median) and "
            f"{best:.1f}× (best) as fast as timm's or pasted code, over [{len(training)} random "
            f"shapes](docs/benchmarks.md) on an {report['hardware']['cpu']}."
        ),
    }


def rival_tables(rows: list[Row]) -> dict[str, str]:
    def cell(row: Row, name: str) -> str:
        timing = row["timings"].get(name)
        return f"{timing['median_ms']:,.0f} ms ({timing['speed_up']:.2f}×)" if timing else ""

    def speed_ups(start: tuple[str, ...], *names: str) -> Iterable[list[str]]:
        for row in (row for row in rows if row["name"].startswith(start)):
            yield [row["name"], *(f"{row['timings'][name]['speed_up']:.2f}×" for name in names)]

    detector = next(row for row in rows if row["name"].startswith("Detector"))
    step = next(row for row in rows if row["name"].startswith("Training"))
    sides = {
        "ours": "ORSSO-DETR, ours",
        "transformers": "RT-DETR-R18, `transformers`",
        "Ultralytics YOLO11s": "YOLO11s, Ultralytics",
        "Ultralytics RT-DETR-L": "RT-DETR-L, Ultralytics",
    }
    runtimes = {"PyTorch": ""} | {
        name: f", {name}" for name in ("ONNX Runtime", "OpenVINO", "OpenVINO int8")
    }
    times = ([name, *(cell(detector, s + end) for s in sides)] for name, end in runtimes.items())
    steps = ([sides[s], cell(step, s), f"{step['peak_gib'][s]} GiB"] for s in step["timings"])
    blocks = speed_ups(("FCM", "EUCB", "C3K2"), "ours", "ours, default layout")
    exported = speed_ups(("CondConv",), "ours", "ours, free batch")
    return {
        "detectors": markdown(["Runtime", *sides.values()], times),
        "training": markdown(["Model", "Time (speed-up)", "Peak memory"], steps),
        "blocks": markdown(["Block and input", "Channels-last", "Default layout"], blocks),
        "onnx": markdown(["Layer and input", "Fixed batch", "Free batch"], exported),
    }


def filled(page: Path) -> str:
    cpu, rivals, sweep = (
        json.loads((ROOT / f"benchmarks/results/{name}.json").read_text())
        for name in ("cpu", "rivals", "sweep")
    )
    tables = run_tables(cpu["rows"]) | rival_tables(rivals["rows"]) | sweep_tables(sweep)
    tables |= {"cpu hardware": hardware(cpu), "rivals hardware": hardware(rivals)}
    tables["sweep hardware"] = hardware(sweep)
    return re.sub(
        r"(<!-- table: (.*?) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n\n{tables[found[2]]}\n\n{found[3]}",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
