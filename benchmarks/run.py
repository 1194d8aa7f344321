"""Cost and latency of the blocks and the models, each beside the layer that it replaces."""

import argparse
import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

try:
    import torch
    from cases import Group
    from chosen import chosen_groups
    from report import hardware_line, save_report, shown_time
    from timing import race
    from torch import Tensor, nn

    from rsdet_blocks import fuse
    from rsdet_blocks.cost import count
    from rsdet_blocks.testing import kept_bytes
    from rsdet_reference.boxes import Objects
except ModuleNotFoundError as error:
    sys.exit(f'The benchmark needs {error.name}: run pip install ".[reference]"')

MODES = ("forward", "fused", "backward")
LEGEND = """\
Median ms. Forward is eval mode, fused is fuse(layer) in the channels-last layout, and training is
the forward and backward pass, for which MiB are kept. In brackets is the time over that of the
group's first row; ~ marks a difference that lies within the noise."""
COLUMNS = "{:31}{:>11}{:>7}{:>15}{:>15}{:>15}{:>6}"
Row = dict[str, Any]


def calls_of(
    module: nn.Module, x: Tensor, whole_model: bool, bf16: bool
) -> tuple[dict[str, Callable], int]:
    """A call for each mode, and the bytes that training keeps for the backward pass."""
    autocast = torch.autocast(x.device.type, torch.bfloat16, enabled=bf16)
    fused = fuse(module)
    for weight in (weight for weight in fused.parameters() if weight.ndim == 4):
        weight.data = weight.data.to(memory_format=torch.channels_last)
    packed = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
    learner = copy.deepcopy(module).train()
    tracked = x.clone().requires_grad_(not whole_model)
    corners = torch.rand(6, 2, device=x.device) * 0.8 * x.shape[-1]
    boxes = torch.cat([corners, corners + 0.1 * x.shape[-1]], dim=1)
    objects = [Objects(boxes, torch.arange(6, device=x.device))] * len(x)
    module.eval()

    inputs = (x, objects) if whole_model else (tracked,)

    def backward() -> None:
        with autocast:
            y = learner(*inputs)
        (torch.stack(list(y.values())) if whole_model else y).sum().backward()
        learner.zero_grad()
        tracked.grad = None

    calls = {
        "forward": torch.no_grad()(autocast(lambda: module(x))),
        "fused": torch.no_grad()(autocast(lambda: fused(packed))),
        "backward": backward,
    }
    return calls, autocast(kept_bytes)(learner, *inputs)


def measure(group: Group, batch: int, repeats: int, device: torch.device, bf16: bool) -> list[Row]:
    x = torch.rand(batch, *group.shape, device=device)
    modules = {name: make().to(device) for name, make in group.layers.items()}
    made = {name: calls_of(module, x, group.whole_models, bf16) for name, module in modules.items()}
    calls = {(name, mode): own[mode] for name, (own, _) in made.items() for mode in MODES}
    timings = race(calls, repeats, device)
    rows: list[Row] = []
    for name, module in modules.items():
        cost = count(module, x)
        row: Row = {"name": name, "input": list(x.shape), "precision": "bf16" if bf16 else "fp32"}
        row |= {"parameters": cost.parameters, "gmacs": cost.macs / 1e9, "gflops": cost.flops / 1e9}
        row |= {"job": group.job, "kept_mib": round(made[name][1] / 2**20, 2), "repeats": repeats}
        row |= {mode: timings[name, mode] for mode in MODES}
        rows.append(row | compared(row, rows[0]) if rows and group.compared else row)
    return rows


def compared(row: Row, baseline: Row) -> Row:
    """A difference lies within the noise if it is less than the two interquartile ranges."""
    ratios, noise = {}, []
    for mode in MODES:
        own, other = row[mode], baseline[mode]
        ratios[mode] = round(own["median_ms"] / other["median_ms"], 3)
        if abs(own["median_ms"] - other["median_ms"]) <= own["iqr_ms"] + other["iqr_ms"]:
            noise.append(mode)
    return {"baseline": baseline["name"], "time_over_baseline": ratios, "within_noise": noise}


def print_group(rows: list[Row]) -> None:
    title = f"{'×'.join(map(str, rows[0]['input']))}, {rows[0]['precision']}"
    print(
        "\n" + COLUMNS.format(title, "parameters", "GFLOPs", "forward", "fused", "training", "MiB")
    )
    for row in rows:
        cost = f"{row['parameters']:,}", f"{row['gflops']:.2f}"
        times = (shown_time(row, mode) for mode in MODES)
        kept = f"{row['kept_mib']:.{0 if row['kept_mib'] >= 10 else 1}f}"
        print(COLUMNS.format(row["name"][-30:], *cost, *times, kept), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="NAME", help="our layers, or yours as module:Class"
    )
    parser.add_argument(
        "--shape", nargs=4, type=int, metavar=("B", "C", "H", "W"), help="the input for those"
    )
    parser.add_argument("--size", type=int, default=640, help="the image's side; a multiple of 32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, help="on a CPU 11, and 5 for models; on CUDA 30")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    parser.add_argument(
        "--out", type=Path, help="runs/benchmark.json; with --only, runs/benchmark-only.json"
    )
    parser.add_argument("--json", action="store_true", help="print the JSON in place of the table")
    options = parser.parse_args()
    if options.size < 64 or options.size % 32:
        parser.error("--size must be a multiple of 32, from 64 up")
    if options.batch < 1 or (options.repeats is not None and options.repeats < 2):
        parser.error("--batch must be at least 1, and --repeats at least 2")
    batch, shape = options.batch, None
    if options.shape:
        if not options.only or min(options.shape) < 1 or options.batch != 1:
            parser.error("--shape takes four positive sizes, needs --only, and replaces --batch")
        batch, shape = options.shape[0], tuple(options.shape[1:])
    try:
        chosen = chosen_groups(options.only, shape, options.size)
    except ValueError as error:
        parser.error(f"--only: {error}")

    cuda = torch.cuda.is_available() and not options.cpu
    device = torch.device("cuda" if cuda else "cpu")
    torch.manual_seed(0)
    out = options.out or Path(f"runs/benchmark{'-only' * bool(options.only)}.json")
    if not options.json:
        print(hardware_line(device), LEGEND, sep="\n", flush=True)
    rows: list[Row] = []
    for group in chosen:
        repeats = options.repeats or (30 if cuda else 5 if group.whole_models else 11)
        for bf16 in (False, True) if cuda else (False,):
            rows += (measured := measure(group, batch, repeats, device, bf16))
            if not options.json:
                print_group(measured)

    report = save_report(out, {"rows": rows}, device, "fvcore")
    if options.json:
        print(report)
    print(f"Wrote {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
