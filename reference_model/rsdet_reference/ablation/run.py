"""Training and scoring each variant with each seed, so that no finished run is ever repeated."""

import json
import os
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.distributed import is_torchelastic_launched

from rsdet_blocks.cost import count
from rsdet_reference.ablation.checks import check_row, refuse_other_code
from rsdet_reference.ablation.latency import latencies
from rsdet_reference.ablation.summary import METRICS, Row, save_summary, summarise
from rsdet_reference.ablation.variants import find_study
from rsdet_reference.config import AblationOptions, MachineOptions
from rsdet_reference.config.changes import given, own_blocks, run_options
from rsdet_reference.console import say
from rsdet_reference.data import Dataset, Split
from rsdet_reference.data.dataset import SPLITS
from rsdet_reference.data.splits.hashes import file_key
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, UnreachableError
from rsdet_reference.evaluation import average_precisions
from rsdet_reference.evaluation.held_out import default_split
from rsdet_reference.files import out_folder, write_json
from rsdet_reference.inference import Detector
from rsdet_reference.models.own_blocks import modules_of, own_parts
from rsdet_reference.text import text_hash
from rsdet_reference.training import train
from rsdet_reference.training.auto_config import auto_config
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.settings import Settings, fingerprint
from rsdet_reference.training.starting import training_dataset

FORMAT_VERSION = 2


def ablate(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] = "runs/ablation",
    options: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **named: Any,
) -> dict[str, Any]:
    """Run an ablation as `rsdet ablate` does, or go on with the one in `out`.

    It takes the fields of `AblationOptions`, and the options of `train`. Each of
    `block=["fcm=mine:CBAM"]` is compared with ours and with none. Returns what ablation.json holds.
    """
    if is_torchelastic_launched():
        raise InputError("ablate starts its own processes; use --devices in place of torchrun")
    started, out = time.monotonic(), Path(out)
    own = AblationOptions(
        **{k: named.pop(k) for k in AblationOptions.__annotations__ & named.keys()}
    )
    options = run_options(options, config, **named)
    machine = MachineOptions(**given(options, MachineOptions))
    pick_device(machine.device)
    study = find_study(own, blocks := own_blocks(options), options.model)
    model, first_seed = options.model or study.model, options.seed or 0
    variants = study.variants(model, blocks)
    options = replace(options, model=model, block=None, seed=None)
    if clash := given(options).keys() & variants["baseline"]:
        raise InputError(f"--{clash.pop()} is one of the switches that this ablation varies")
    settings = Settings.from_options(replace(options, **variants["baseline"]))
    rows = {name: Settings.from_options(replace(options, **own)) for name, own in variants.items()}
    rows = {name: row for name, row in rows.items() if own_parts(row.model_options)}
    for name, row in rows.items():  # a mistake should not wait for its turn
        check_row(name, row, settings)
    dataset = training_dataset(data, settings)
    split = own.split or default_split(dataset)
    report = _begin(out, auto_config(settings, options, dataset), dataset, split)
    for name, row in rows.items():
        refuse_other_code(_folder_of(out, name), row.model_options)

    # Seed by seed, so that an ablation that is cut short still compares like with like.
    seeds = range(first_seed, first_seed + (own.seeds or study.seeds))
    runs: list[Row] = [{"variant": name, "seed": seed} for seed in seeds for name in variants]
    folders = [RunFolder(_folder_of(out, run["variant"]) / f"seed-{run['seed']}") for run in runs]
    for run, folder in zip(runs, folders, strict=True):
        if folder.result.exists():
            run |= json.loads(folder.result.read_text())
    trained = any("AP" not in run for run in runs)
    for run, folder in zip(runs, folders, strict=True):
        limit = machine.stop_after_minutes
        left = None if limit is None else limit - (time.monotonic() - started) / 60
        if "AP" in run or (left is not None and left <= 0):
            continue
        say(f"\n{run['variant']}, seed {run['seed']}")
        choices = variants[run["variant"]] | {"seed": run["seed"], "stop_after_minutes": left}
        try:
            run |= _one_run(folder, dataset, data, report["settings"], options, choices)
        except UnreachableError:
            raise  # every run needs the same weights
        except Exception as error:  # whatever it was, the other runs go ahead
            run["error"] = str(error) or type(error).__name__
            say(f"This run failed: {run['error']}")
        _save(out, report, runs)
        if not run.keys() & {"AP", "error"}:
            return _save(out, report, runs)  # the time is up
    scored = {own["variant"]: f for own, f in zip(runs, folders, strict=True) if "AP" in own}
    times = json.loads(file.read_text()) if (file := out / "latency.json").exists() else {}
    if times.keys() != scored.keys() or trained:
        trusted = [*(options.trust or ()), *(m for v in variants.values() for m in modules_of(v))]
        load = partial(_load, options=options, trusted=trusted)
        write_json(file, times := latencies({k: load(f.weights) for k, f in scored.items()}))
    return _save(out, report, runs, times)


def _folder_of(out: Path, variant: str) -> Path:
    return out / variant.replace(":", ".")


def _begin(out: Path, settings: Settings, data: Dataset, split: Split) -> dict[str, Any]:
    """What all the runs share. Runs from other settings must not come into one table."""
    scored = [s.objects.as_lists() for s in data.require_split(split)]
    shared = asdict(settings) | asdict(settings.recipe) | {"split": split}
    files = {name: [file_key(sample.path) for sample in data.split(name)] for name in SPLITS}
    shared["data"] = text_hash(
        fingerprint(data, bool(settings.model_options.get("oriented"))), files, scored
    )
    shared = json.loads(json.dumps({k: v for k, v in shared.items() if k != "recipe"}))
    shared["weights"] = "last"
    if (file := out / "ablation.json").exists() and any(out.glob("*/seed-*/*")):
        earlier = json.loads(file.read_text())["settings"]
        shared["weights"] = earlier.get("weights", "best")  # as in version 1
        if changed := [name for name, value in shared.items() if earlier.get(name, value) != value]:
            raise InputError(f"{out} holds an ablation with another {changed[0]}; change --out")
    out_folder(out, "runs/ablation")
    write_json(file, report := {"format_version": FORMAT_VERSION, "settings": shared})
    return report


def _one_run(
    folder: RunFolder,
    dataset: Dataset,
    data: str | os.PathLike[str],
    shared: Row,
    options: Any,
    choices: dict[str, Any],
) -> Row:
    """Its figures, or nothing if it stopped before its end."""
    resume = folder.checkpoint.exists()
    weights = train(
        data, folder.path, options=options, resume=resume, overwrite=not resume, **choices
    )
    if not folder.is_finished():
        return {}
    if shared["weights"] == "last":  # the best epoch's would have been chosen by validation images
        folder.keep_last_weights()
    trusted = [*modules_of(given(options) | choices), *(options.trust or ())]
    detector = _load(weights, options, trusted)
    scores, card = (
        average_precisions(detector, dataset, dataset.split(shared["split"])),
        detector.card,
    )
    cost = count(card.build(), torch.zeros(1, card.bands.channels, card.size, card.size))
    result = {name: scores[name] for name in (*METRICS, "AP75", "APm", "APl")}
    result |= {"parameters": cost.parameters, "gflops": cost.flops / 1e9}
    write_json(folder.result, result)
    folder.checkpoint.unlink()  # three times the weights, and of no more use
    return result


def _load(weights: Path, options: Any, trusted: list[str]) -> Detector:
    return Detector.load(weights, device=options.device, precision=options.precision, trust=trusted)


def _save(
    out: Path, report: dict[str, Any], runs: list[Row], times: dict[str, float] | None = None
) -> dict[str, Any]:
    rows = [row | {"latency_ms": (times or {}).get(row["variant"])} for row in summarise(runs)]
    report = report | {"variants": rows, "runs": runs}
    write_json(out / "ablation.json", report, indent=1)
    save_summary(out, report["variants"], report["settings"])
    return report
