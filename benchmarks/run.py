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
    from report import save_report
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from timing import race
    from torch import Tensor, nn

    from rsdet_blocks import fuse
    from rsdet_blocks.cost import count
    from rsdet_reference.boxes import Objects
    from rsdet_reference.console import progress_bar, say
except ModuleNotFoundError as error:
    sys.exit(f'The benchmark needs {error.name}: run pip install ".[reference]"')

MODES = {"forward": "forward", "fused": "fused", "backward": "forward+backward"}
Row = dict[str, Any]


def calls_of(module: nn.Module, x: Tensor, whole_model: bool, bf16: bool) -> dict[str, Callable]:
    """The module as it is, fused and channels-last, and in a training pass."""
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

    @autocast
    def loss() -> Tensor:
        if whole_model:
            return torch.stack(list(learner(x, objects).values())).sum()
        return learner(tracked).sum()

    def backward() -> None:
        loss().backward()
        learner.zero_grad()
        tracked.grad = None

    return {
        "forward": torch.no_grad()(autocast(lambda: module(x))),
        "fused": torch.no_grad()(autocast(lambda: fused(packed))),
        "backward": backward,
    }


def measure(group: Group, batch: int, repeats: int, device: torch.device, bf16: bool) -> list[Row]:
    x = torch.rand(batch, *group.shape, device=device)
    modules = {name: make().to(device) for name, make in group.layers.items()}
    calls = {
        (name, mode): call
        for name, module in modules.items()
        for mode, call in calls_of(module, x, group.whole_models, bf16).items()
    }
    timings = race(calls, repeats, device)
    baseline, rows = next(iter(modules)), []
    for name, module in modules.items():
        cost = count(module, x)
        row: Row = {"name": name, "input": list(x.shape), "precision": "bf16" if bf16 else "fp32"}
        row |= {"parameters": cost.parameters, "gmacs": cost.macs / 1e9, "gflops": cost.flops / 1e9}
        row |= {"repeats": repeats, **{mode: timings[name, mode] for mode in MODES}}
        if name != baseline:
            ratios = (
                timings[name, m]["median_ms"] / timings[baseline, m]["median_ms"] for m in MODES
            )
            row["baseline"] = baseline
            row["time_over_baseline"] = {m: round(r, 3) for m, r in zip(MODES, ratios, strict=True)}
        rows.append(row)
    return rows


def print_table(sections: list[list[Row]]) -> None:
    def cell(row: Row, mode: str) -> str:
        timing, ratios = row[mode], row.get("time_over_baseline")
        digits = 2 if timing["median_ms"] < 10 else 0
        text = f"{timing['median_ms']:.{digits}f} ± {timing['iqr_ms']:.{digits}f}"
        text += f" ({ratios[mode]:.2f}×)" if ratios else ""
        return text + (f", {timing['peak_mib']:.0f} MiB" if "peak_mib" in timing else "")

    caption = (
        "Median ms ± interquartile range. In brackets: time over that of the group's first row."
    )
    table = Table("layer", "input", box=box.SIMPLE_HEAD, caption=caption)
    for name in ("parameters", "GMACs", "GFLOPs", *MODES.values()):
        table.add_column(name, justify="right")
    for rows in sections:
        for row in rows:
            shape = f"{'×'.join(map(str, row['input']))} {row['precision']}"
            cost = f"{row['parameters']:,}", f"{row['gmacs']:.3f}", f"{row['gflops']:.3f}"
            table.add_row(row["name"], shape, *cost, *(cell(row, mode) for mode in MODES))
        table.add_section()
    Console(width=200).print(table)  # a figure is better wrapped by the terminal than cut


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
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark.json"))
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
    sections = []
    with progress_bar() as bar:
        for group in bar.track(chosen, description="Measuring"):
            repeats = options.repeats or (30 if cuda else 5 if group.whole_models else 11)
            for bf16 in (False, True) if cuda else (False,):
                sections.append(measure(group, batch, repeats, device, bf16))

    rows = [row for section in sections for row in section]
    report = save_report(options.out, {"rows": rows}, device, "fvcore")
    if options.json:
        print(report)
    else:
        print_table(sections)
    say(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
