"""Copy the recorded results into the tables of docs/speed.md and docs/benchmarks.md."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "docs/speed.md", ROOT / "docs/benchmarks.md")
MODES = ("forward", "fused", "backward")
Row = dict[str, Any]


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def hardware(report: Row) -> str:
    machine = report["hardware"]
    return (
        f"Measured on {machine['cpu']} ({machine['instructions']}), with {machine['threads']} "
        f"threads and torch {report['versions']['torch']}."
    )


def run_tables(rows: list[Row]) -> dict[str, str]:
    def cost(row: Row) -> list[str]:
        return [f"{row['parameters']:,}", f"{row['gflops']:.2f}"]

    def ratio(row: Row, mode: str) -> str:
        return f"{row['time_over_baseline'][mode]:.2f}×" if "baseline" in row else ""

    layers: dict[str, list[str]] = {}
    models = []
    for row in rows:
        if row["input"][1] == 3:
            ratios = (ratio(row, mode) for mode in MODES)
            models.append([row["name"], row.get("baseline", ""), *cost(row), *ratios])
        elif row["name"] not in layers or row["input"][-1] == 80:
            times = (
                f"{row[m]['median_ms']:.3g} ({ratio(row, m)})".removesuffix(" ()") for m in MODES
            )
            shape = "×".join(map(str, row["input"][1:]))
            layers[row["name"]] = [row["name"], shape, *cost(row), *times]
    columns = ["Parameters", "GFLOPs", "Forward", "Fused", "Training"]
    return {
        "layers": markdown(["Layer", "Input", *columns], layers.values()),
        "models": markdown(["Model", "Baseline", *columns], models),
    }


def rival_tables(rows: list[Row]) -> dict[str, str]:
    def cell(row: Row, name: str) -> str:
        timing = row["timings"].get(name)
        return f"{timing['median_ms']:,.0f} ms ({timing['speed_up']:.2f}×)" if timing else ""

    def speed_ups(row: Row) -> list[str]:
        timings = row["timings"]
        plain = timings.get("ours, default layout") or timings.get("ours, plain")
        return [f"{each['speed_up']:.2f}×" if each else "" for each in (timings["ours"], plain)]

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
    blocks = ([row["name"], *speed_ups(row)] for row in rows if row not in (detector, step))
    return {
        "detectors": markdown(["Runtime", *sides.values()], times),
        "training": markdown(["Model", "Time (speed-up)", "Peak memory"], steps),
        "blocks": markdown(["Block and input", "Channels-last", "Default layout"], blocks),
    }


def filled(page: Path) -> str:
    cpu, rivals = (
        json.loads((ROOT / f"benchmarks/results/{name}.json").read_text())
        for name in ("cpu", "rivals")
    )
    tables = run_tables(cpu["rows"]) | rival_tables(rivals["rows"])
    tables |= {"cpu hardware": hardware(cpu), "rivals hardware": hardware(rivals)}
    return re.sub(
        r"(<!-- table: (.*?) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n\n{tables[found[2]]}\n\n{found[3]}",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
