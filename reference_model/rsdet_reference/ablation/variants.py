"""Which models an ablation compares. The first is always the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from rsdet_reference.config import AblationOptions
from rsdet_reference.config.models import ADDITIONS, PLACES, BlockOptions
from rsdet_reference.errors import InputError
from rsdet_reference.models.presets import model_config

Variants = dict[str, dict[str, Any]]  # each one's options for `train`, by its name
Blocks = Sequence[tuple[str, str]]  # places, and the user's own blocks for them

# The paper's table has no column for the refinement, which all but its baseline have.
_TABLE_8 = "- ER DR CR FR TR EDR DCR CFR DFR EFR EDCR EDFR EDTR EDCFR EDCFTR"
_LETTERS = dict(zip("EDCFTR", PLACES, strict=True))


@dataclass(frozen=True)
class Study:
    model: str
    switches: Sequence[str]
    rows: Sequence[Sequence[str]]  # the switches that are on in each
    seeds: int = 3
    blocks: Blocks = ()  # each takes the place of ours in every row that has ours
    written: Sequence[str] = ()  # further rows, each as its changes to the baseline

    def variants(self, model: str) -> Variants:
        ours = {
            "+".join(on) or "baseline": {name: name in on for name in self.switches}
            for on in self.rows
        }
        theirs = {
            "+".join([*(name for name in on if name != place), f"{place}={block}"]): (
                {name: name in on for name in self.switches} | {place: block}
            )
            for place, block in self.blocks
            for on in self.rows
            if place in on or place not in self.switches
        }
        written = {row: ours["baseline"] | _changes(row, model) for row in self.written}
        # DyT has its place in the encoder's attention, so then every row gets that.
        shared = {"aifi": True} if "dyt" in self.switches and not model_config(model).aifi else {}
        return {name: shared | own for name, own in (ours | theirs | written).items()}


def _changes(row: str, model: str) -> dict[str, Any]:
    """The options that a row such as "fcm=LSK+no-close-look" stands for."""
    changes: dict[str, Any] = {}
    for text in row.split("+"):
        value: bool | str
        if "=" in text:
            ((name, value),) = BlockOptions([text]).by_place()
        else:
            switch = text.replace("-", "_")
            name, value = switch.removeprefix("no_"), not switch.startswith("no_")
            _require_switches(model, [name])
        if name in changes:
            raise InputError(f"the row {row} names {name} twice")
        changes[name] = value
    return changes


def _all_combinations(switches: Sequence[str]) -> list[Sequence[str]]:
    return [on for count in range(len(switches) + 1) for on in combinations(switches, count)]


def _switches_of(model: str) -> list[str]:
    return [name for name, value in vars(model_config(model)).items() if isinstance(value, bool)]


def _require_switches(model: str, names: Sequence[str]) -> None:
    known = _switches_of(model)
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{model} has no switch {unknown[0]!r}; it has {', '.join(known)}")


_YOLO_SWITCHES = _switches_of("i-yolo-v5")
_BLOCKS = [place for place in PLACES if place != "refine"]
PRESETS = {
    "blocks": Study("aerial-detr", _BLOCKS, [(), *([block] for block in _BLOCKS), _BLOCKS]),
    "table8": Study(
        "orsso-detr",
        PLACES,
        [[_LETTERS[letter] for letter in row.strip("-")] for row in _TABLE_8.split()],
    ),
    "table9": Study("orsso-detr", PLACES, [(), PLACES], seeds=5),
    "i-yolo-v5": Study("i-yolo-v5", _YOLO_SWITCHES, _all_combinations(_YOLO_SWITCHES)),
}


def find_study(options: AblationOptions, blocks: Blocks, model: str | None) -> Study:
    """A row for each block, the user's own rows, all combinations of switches, or a preset."""
    preset, written = options.preset, options.rows or ()
    if len(ways := [name for name in ("preset", "switches", "rows") if getattr(options, name)]) > 1:
        raise InputError(f"give --{ways[0]} or --{ways[1]}, not both")
    if options.branch and (ways or any(p not in ADDITIONS for p, _ in blocks) or not blocks):
        raise InputError(
            f"--branch adds to a trained model, so it takes --block for {', '.join(ADDITIONS)}. "
            "What replaces a layer must be trained from the start"
        )
    places = list(dict.fromkeys(place for place, _ in blocks if place in PLACES))
    if (blocks or written) and not (preset or options.switches):
        rivals = [place for place, name in blocks if place in PLACES and ":" in name]  # ours
        written = [*rivals, *map("=".join, blocks), *written]
        model = model or ("aerial-detr" if options.branch or options.rows else "orsso-detr")
        return Study(model, places, [()], 8 if options.branch else 3, written=written)
    if options.switches:
        switches = list(dict.fromkeys([*options.switches, *places]))
        _require_switches(model := model or "orsso-detr", switches)
        return Study(model, switches, _all_combinations(switches), blocks=blocks)
    preset = preset or ("i-yolo-v5" if model and hasattr(model_config(model), "p2") else "table9")
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    study = PRESETS[preset]
    if model and not hasattr(model_config(model), study.switches[0]):
        raise InputError(f"--preset {preset} varies switches of {study.model}, which {model} lacks")
    return replace(study, blocks=blocks)
