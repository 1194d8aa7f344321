"""Training and scoring each variant with each seed, so that no finished run is ever repeated."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch.distributed import is_torchelastic_launched

from rsdet_reference.ablation.checks import check_rows, refuse_other_code
from rsdet_reference.ablation.latency import latencies
from rsdet_reference.ablation.runs import Runs, folder_of
from rsdet_reference.ablation.statistics import Row, summarise
from rsdet_reference.ablation.summary import save_plots, save_summary
from rsdet_reference.ablation.variants import find_study
from rsdet_reference.config import AblationOptions, Recipe
from rsdet_reference.config.run_options import RunOptions, run_options
from rsdet_reference.console import say
from rsdet_reference.data import Dataset
from rsdet_reference.data.sample import SPLITS
from rsdet_reference.data.splits.hashes import file_key
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, UnreachableError
from rsdet_reference.evaluation.held_out import default_split
from rsdet_reference.files import out_folder, write_json
from rsdet_reference.models.own_blocks import modules_of
from rsdet_reference.text import text_hash
from rsdet_reference.training.auto_config import auto_config
from rsdet_reference.training.settings import Settings, fingerprint
from rsdet_reference.training.starting import training_dataset

FORMAT_VERSION = 2
_VERSION_1 = {"weights": "best", "views": 1, "branch": False, "ema_share": Recipe.ema_share}
_TURN, _LATENCY = ".turn", "latency.json"
_EMA_SHARE = 0.1  # more than in training, to lessen the noise


def ablate(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] = "runs/ablation",
    options: RunOptions | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **named: Any,
) -> dict[str, Any]:
    """Run an ablation as `rsdet ablate` does, or go on with the one in `out`.

    It takes the fields of `AblationOptions`, and the options of `train`. Each of
    `block=["head=LSK", "fcm=mine:CBAM"]` is a row. Returns what ablation.json holds.
    """
    if is_torchelastic_launched():
        raise InputError("ablate starts its own processes; use --devices in place of torchrun")
    started, out = time.monotonic(), Path(out)
    own = AblationOptions(
        **{k: named.pop(k) for k in AblationOptions.__annotations__ & named.keys()}
    )
    options = run_options(options, config, **named)
    machine = options.machine
    pick_device(machine.device)
    study = find_study(own, options.blocks, options.training.model)
    model, first_seed = options.training.model or study.model, options.given.get("seed", 0)
    variants = study.variants(model)
    options = options.changed(model=model, block=None, seed=None)
    if clash := options.given.keys() & variants["baseline"]:
        raise InputError(f"--{clash.pop()} is one of the switches that this ablation varies")
    if not own.branch and "ema_share" not in options.given:
        options = options.changed(ema_share=_EMA_SHARE)
    rows = {name: Settings.from_options(options.changed(**own)) for name, own in variants.items()}
    dataset = training_dataset(data, rows["baseline"])
    settings = auto_config(rows["baseline"], options, dataset)
    check_rows(rows, settings.recipe)
    split = own.split or default_split(dataset)
    views = own.views or (1 if settings.recipe_name == "paper" else 8)
    scoring: Row = {"split": split, "branch": own.branch, "weights": "last", "views": views}
    with FileLock(out_folder(out, "runs/ablation") / _TURN):
        shared = _begin(out, settings, dataset, scoring)
        for name, row in rows.items():
            refuse_other_code(folder_of(out, name), row.model_options)
    trusted = [*(machine.trust or ()), *(m for v in variants.values() for m in modules_of(v))]
    runs = Runs(out, data, dataset, options, shared, trusted + modules_of(options.given))

    # Seed by seed, so that an ablation that is cut short still compares like with like.
    seeds = range(first_seed, first_seed + (own.seeds or study.seeds))
    errors: dict[tuple[str, int], Row] = {(name, seed): {} for seed in seeds for name in variants}
    for name, seed in (run for run in errors if not runs.result(*run)):
        limit = machine.stop_after_minutes
        left = None if limit is None else limit - (time.monotonic() - started) / 60
        if left is not None and left <= 0:
            break
        say(f"\n{name}, seed {seed}")
        (out / _LATENCY).unlink(missing_ok=True)
        try:
            if not runs.complete(name, seed, variants[name] | {"stop_after_minutes": left}):
                break
        except UnreachableError:
            raise  # every run needs the same weights
        except Exception as error:  # whatever it was, the other runs go ahead
            errors[name, seed] = {"error": (cause := str(error) or type(error).__name__)}
            say(f"This run failed: {cause}")
        _save(runs, errors, last=False)
    return _save(runs, errors, last=True)


def _begin(out: Path, settings: Settings, data: Dataset, scoring: Row) -> Row:
    """What all the runs share. Runs from other settings must not come into one table."""
    scored = [s.objects.as_lists() for s in data.require_split(scoring["split"])]
    files = {name: [file_key(sample.path) for sample in data.split(name)] for name in SPLITS}
    oriented = bool(settings.model_options.get("oriented"))
    shared = asdict(settings) | asdict(settings.recipe) | scoring
    shared["data"] = text_hash(fingerprint(data, oriented), files, scored)
    shared = json.loads(json.dumps({k: v for k, v in shared.items() if k != "recipe"}))
    if (file := out / "ablation.json").exists() and any(out.glob("*/seed-*/[!.]*")):
        earlier = _VERSION_1 | json.loads(file.read_text())["settings"]
        if earlier["weights"] == "best":  # it goes on as it began
            shared |= {name: earlier[name] for name in ("weights", "views", "ema_share")}
        if changed := [name for name, value in shared.items() if earlier.get(name, value) != value]:
            raise InputError(f"{out} holds an ablation with another {changed[0]}; change --out")
    write_json(file, {"format_version": FORMAT_VERSION, "settings": shared})
    return shared


def _save(runs: Runs, errors: dict[tuple[str, int], Row], last: bool) -> Row:
    """With the results of other commands too. The last of all times the models."""
    with FileLock(runs.out / _TURN):
        every: list[Row] = [
            {"variant": v, "seed": s} | (runs.result(v, s) or e) for (v, s), e in errors.items()
        ]
        scored = {
            run["variant"]: runs.folder(run["variant"], run["seed"]) for run in every if "AP" in run
        }
        times = json.loads(file.read_text()) if (file := runs.out / _LATENCY).exists() else {}
        is_over = last and all(run.keys() & {"AP", "error"} for run in every)
        if is_over and {k for k, own in times.items() if isinstance(own, list)} != scored.keys():
            write_json(file, times := latencies({k: runs.load(own) for k, own in scored.items()}))
        rows = summarise(every, paired=True)
        for row in rows:
            row["latency_ms"], row["latency_iqr_ms"] = (is_over and times.get(row["variant"])) or [
                None
            ] * 2
        report = {"format_version": FORMAT_VERSION, "settings": runs.settings}
        write_json(
            runs.out / "ablation.json",
            report := report | {"variants": rows, "runs": every},
            indent=1,
        )
        save_summary(runs.out, report)
        if last:
            save_plots(runs.out, rows)
    return report
