"""Our blocks and detector beside their rivals, each with its target and the hardware's floor."""

import argparse
import math
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import block_contests
import model_contests
import torch
from contest import Bench, Contest
from profiles import torch_shares
from report import hardware_line, save_report
from timing import race

GROUPS = {
    "detector": [model_contests.detectors],
    "blocks": [block_contests.fused_blocks, block_contests.fcm_training],
    "condconv": [block_contests.exported_cond_conv],
    "dyt": [block_contests.dyt],
    "training": [model_contests.training_steps],
}
Row = dict[str, Any]


def measure(contest: Contest, bench: Bench, repeats: int | None) -> Row:
    repeats = repeats or (max(20, contest.repeats) if bench.cuda else contest.repeats)
    timings, profiles = race(contest.calls, repeats, bench.device, contest.in_a_row), {}
    baseline = next(iter(timings.values()))["median_ms"]
    print(contest.name, *contest.facts.items())
    for name, timing in timings.items():
        timing["speed_up"] = round(baseline / timing["median_ms"], 2)
        target = f", target {contest.targets[name]}×" if name in contest.targets else ""
        shown = f"{timing['median_ms']:9.3f} ± {timing['iqr_ms']:<8.3f}ms {timing['speed_up']:.2f}×"
        print(f"  {name:34}{shown}{target}", flush=True)
        if timing["speed_up"] < contest.targets.get(name, 0) and not bench.cuda:
            profiles[name] = contest.profiles.get(
                name, partial(torch_shares, contest.calls[name])
            )()
    work = {"name": contest.name, "flops": contest.flops, "bytes": contest.bytes, **contest.facts}
    results = {"repeats": repeats, "timings": timings, "profiles": profiles}
    return work | {"targets": contest.targets} | results


def add_floors(rows: list[Row], limits: dict[str, float]) -> None:
    for row in rows:
        floor = max(row["flops"] / limits["gflops"], row["bytes"] / limits["gigabytes"]) / 1e6
        row["floor_ms"] = float(f"{floor:.3g}")


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    bars = [(row, name) for row in rows for name in row["targets"]]
    figure = Figure(figsize=(9, 1 + 0.28 * len(bars)), layout="constrained")
    axes, places = figure.add_subplot(xlabel="speed-up over the rival"), range(len(bars))
    labels = [row["name"] + name.removeprefix("ours") for row, name in bars]
    reached = [row["timings"][name]["speed_up"] for row, name in bars]
    axes.barh(places, reached, tick_label=labels, color="#9cc3e6", label="measured")
    axes.plot([row["targets"][name] for row, name in bars], places, "k|", ms=14, label="target")
    floors = [
        math.nan
        if "int8" in name
        else next(iter(row["timings"].values()))["median_ms"] / row["floor_ms"]
        for row, name in bars
    ]
    axes.plot(floors, places, "x", color="#b5442e", label="at the floor")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlim=(0, 1.15 * max(*reached, 4)), ylim=(len(bars) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=[])
    parser.add_argument("--size", type=int, default=640, help="the image's side; a multiple of 32")
    parser.add_argument("--repeats", type=int, help="by default from 3 to 101, by the work")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    parser.add_argument(
        "--out", type=Path, help="runs/rivals.json; with --only, runs/rivals-only.json"
    )
    options = parser.parse_args()
    if options.size < 160 or options.size % 32 or (options.repeats or 2) < 2:
        parser.error("--size must be a multiple of 32 from 160 up, and --repeats at least 2")

    out = options.out or Path(f"runs/rivals{'-only' * bool(options.only)}.json")
    cuda = torch.cuda.is_available() and not options.cpu
    bench = Bench(torch.device("cuda" if cuda else "cpu"), options.size)
    print(hardware_line(bench.device))
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    rivals = ("timm", "transformers", "triton", "onnxruntime", "openvino", "nncf")
    limits = bench.limits()
    rows: list[Row] = []
    failed: dict[str, str] = {}

    def save() -> None:
        add_floors(rows, limits)
        results = {"limits": limits, "left_out": sorted(bench.left_out), "failed": failed}
        save_report(out, results | {"rows": rows}, bench.device, *rivals)

    for make in (make for group in options.only or GROUPS for make in GROUPS[group]):
        try:
            for contest in make(bench):
                rows.append(measure(contest, bench, options.repeats))
                save()  # for a run that is cut short
        except Exception as error:  # such as a rival's new version; the others go ahead
            traceback.print_exc()
            failed[make.__name__] = repr(error)
        # A busy neighbour can only lower these rates, so the best of all count.
        limits = {name: max(rate, limits[name]) for name, rate in bench.limits().items()}
        save()
    print("GFLOP/s and GB/s:", limits)
    if any(row["targets"] for row in rows) and bench.has("matplotlib"):
        plot(rows, out.with_suffix(".png"))
    if bench.left_out:
        print("Left out, as not installed:", ", ".join(sorted(bench.left_out)))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
