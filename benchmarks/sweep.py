"""Each block as imported, beside timm's version or its pasted equations, at random shapes."""

import argparse
import copy
import inspect
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import plain
import torch
from contest import Call, channels_last
from report import hardware_line, save_report
from timing import race
from torch import Tensor, nn

from rsdet_blocks.catalog import BLOCKS
from rsdet_blocks.squash import OnLastAxis
from rsdet_blocks.testing import kept_bytes

RIVALS = {name: getattr(plain, name) for name in BLOCKS if hasattr(plain, name)}
MODES = ("forward", "training")
MOST_VALUES, MOST_MACS = 2**21, 2**29  # of a cell on a CPU; a GPU gets 16 times as much
Row = dict[str, Any]


@dataclass
class Cell:
    batch: int
    width: int
    side: int
    channels_last: bool
    bf16: bool  # autocast, with an input in bf16
    options: dict[str, int]


def cells(name: str, seed: int, cuda: bool) -> Iterator[Cell]:
    draw, known = random.Random(f"{name} {seed}").choice, inspect.signature(RIVALS[name]).parameters
    while True:
        batch, width = draw([1, 2, 4, 8, 16]), draw([16, 32, 64, 96, 128, 256])
        side, layout, bf16 = draw([7, 13, 20, 40, 80]), draw([False, True]), draw([False, True])
        options = {"kernel_size": [1, 3, 3, 5, 7], "stride": [1, 2], "groups": [1, 1, 4, width]}
        chosen = {option: draw(values) for option, values in options.items() if option in known}
        with torch.device("meta"):
            weights = sum(p.numel() for p in BLOCKS[name](width, **chosen).parameters())
        pixels = batch * side * side / (16 if cuda else 1)
        uses = 1 / 4 if "Conv" in name else 1  # each weight, at each pixel of the input
        if pixels * width <= MOST_VALUES and pixels * weights * uses <= MOST_MACS:
            yield Cell(batch, width, side, layout, bf16, chosen)


def calls_of(layer: nn.Module, x: Tensor, bf16: bool) -> tuple[dict[str, Call], int]:
    """A call for each mode, and the bytes that training keeps for the backward pass."""
    autocast = torch.autocast(x.device.type, torch.bfloat16, enabled=bf16)
    learner, tracked = copy.deepcopy(layer).train(), x.detach().requires_grad_()
    run, learning = autocast(learner.__call__), [tracked, *learner.parameters()]
    gradient = torch.randn_like(run(tracked))
    calls = {
        "forward": torch.no_grad()(autocast(partial(layer.eval(), x))),
        "training": lambda: torch.autograd.grad(run(tracked), learning, gradient),
    }
    return calls, autocast(kept_bytes)(learner, tracked)


def measure(name: str, cell: Cell, seconds: float, device: torch.device) -> Row:
    x = torch.randn(cell.batch, cell.width, cell.side, cell.side, device=device)
    x = x.bfloat16() if cell.bf16 else x
    x = channels_last(x) if cell.channels_last else x
    if issubclass(BLOCKS[name], OnLastAxis):
        x = x.flatten(2).mT.contiguous()
    sides = []
    for kind in (RIVALS[name], BLOCKS[name]):
        layer = kind(cell.width, **cell.options).to(device)
        sides.append(calls_of(channels_last(layer) if cell.channels_last else layer, x, cell.bf16))
    row: Row = {**asdict(cell), "memory": round(sides[1][1] / sides[0][1], 3), "seconds": seconds}
    for mode in MODES:
        calls = {side: own[mode] for side, (own, _) in enumerate(sides)}
        once = sum(timing["least_ms"] for timing in race(calls, 2, device).values())
        timings = race(calls, min(max(5, round(1000 * seconds / once)), 500), device)
        # The best times, since a busy neighbour can only add to them.
        theirs, ours = (timings[side]["least_ms"] for side in calls)
        row |= {mode: round(theirs / ours, 3), f"{mode}_ms": ours}
    return row


def sweep(name: str, count: int, seconds: float, seed: int, device: torch.device) -> list[Row]:
    chosen = list(islice(cells(name, seed, device.type == "cuda"), count))
    rows = [measure(name, cell, seconds, device) for cell in chosen]
    # The extremes of many short timings are partly noise. Their second timing counts, as it comes.
    for pick, mode in product((min, max), MODES):
        for _ in range(3):
            index = pick(range(count), key=lambda index: rows[index][mode])
            if rows[index]["seconds"] == seconds:
                rows[index] = measure(name, chosen[index], 3 * seconds, device)
    return rows


def summary(rows: list[Row]) -> Row:
    """Speed-ups are the rival's time over ours, and memory is ours over the rival's."""
    result: Row = {}
    for key in (*MODES, "memory"):
        values = sorted((row[key] for row in rows), reverse=key == "memory")
        result[key] = {"worst": values[0], "median": round(median(values), 3), "best": values[-1]}
        result[key]["geometric_mean"] = round(geometric_mean(values), 3)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RIVALS, default=[], metavar="BLOCK")
    parser.add_argument(
        "--cells", type=int, default=20, help="for a block; CondConv2d gets 4 times"
    )
    parser.add_argument("--seconds", type=float, default=0.1, help="for each cell and mode")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    parser.add_argument(
        "--out", type=Path, help="runs/sweep.json; with --only, runs/sweep-only.json"
    )
    options = parser.parse_args()
    if options.cells < 1 or not options.seconds > 0:
        parser.error("--cells and --seconds must be positive")
    out = options.out or Path(f"runs/sweep{'-only' * bool(options.only)}.json")
    device = torch.device("cuda" if torch.cuda.is_available() and not options.cpu else "cpu")

    torch.manual_seed(0)
    print(hardware_line(device))
    print(
        "Worst, median and best cell: our speed over the rival's, and our memory over its memory."
    )
    print(f"{'':20}{'forward':>22}{'training':>22}{'kept for backward':>22}")
    blocks: Row = {}
    for name in options.only or RIVALS:
        if name.startswith("CondConv") and not find_spec("timm"):
            print(f"{name:20}left out, without timm")
            continue
        count = options.cells * (4 if name == "CondConv2d" else 1)  # it has the most options
        rows = sweep(name, count, options.seconds, options.seed, device)
        blocks[name] = summary(rows) | {"cells": rows}
        triples = ([*blocks[name][key].values()][:3] for key in (*MODES, "memory"))
        shown = "".join(" " + "".join(f"{value:7.2f}" for value in each) for each in triples)
        print(f"{name:20}{shown}", flush=True)
        save_report(out, {"seed": options.seed, "blocks": blocks}, device, "timm")
    print(f"Wrote {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
