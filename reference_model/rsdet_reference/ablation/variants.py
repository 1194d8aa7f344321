"""Which models an ablation compares. The first is always the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from rsdet_reference.errors import InputError
from rsdet_reference.models.presets import model_config

Variants = dict[str, dict[str, Any]]  # each one's options for `train`, by its name

_DETR_SWITCHES = ("eucb", "dyconv", "c3k2", "fcm", "dyt", "refine")
# The paper's table has no column for the refinement, which all but its baseline have.
_TABLE_8 = "- ER DR CR FR TR EDR DCR CFR DFR EFR EDCR EDFR EDTR EDCFR EDCFTR"
_LETTERS = dict(zip("EDCFTR", _DETR_SWITCHES, strict=True))


@dataclass(frozen=True)
class Study:
    model: str
    switches: Sequence[str]
    rows: Sequence[Sequence[str]]  # the switches that are on in each
    seeds: int = 3

    def variants(self) -> Variants:
        return {
            "+".join(on) or "baseline": {name: name in on for name in self.switches}
            for on in self.rows
        }


def _all_combinations(switches: Sequence[str]) -> list[Sequence[str]]:
    return [on for count in range(len(switches) + 1) for on in combinations(switches, count)]


_YOLO_SWITCHES = ("res2", "dense", "p2")
PRESETS = {
    "table8": Study(
        "orsso-detr",
        _DETR_SWITCHES,
        [[_LETTERS[letter] for letter in row.strip("-")] for row in _TABLE_8.split()],
    ),
    "table9": Study("orsso-detr", _DETR_SWITCHES, [(), _DETR_SWITCHES], seeds=5),
    "i-yolo-v5": Study("i-yolo-v5", _YOLO_SWITCHES, _all_combinations(_YOLO_SWITCHES)),
}


def find_study(preset: str | None, switches: Sequence[str] | None, model: str | None) -> Study:
    """A paper's table, by default the one that fits `model`, or every combination of `switches`."""
    if preset and switches:
        raise InputError("give --preset or --switches, not both")
    if switches:
        model, switches = model or "orsso-detr", list(dict.fromkeys(switches))
        config = vars(model_config(model))
        known = [name for name, value in config.items() if isinstance(value, bool)]
        if unknown := [name for name in switches if name not in known]:
            raise InputError(f"{model} has no switch {unknown[0]!r}; it has {', '.join(known)}")
        return Study(model, switches, _all_combinations(switches))
    preset = preset or ("i-yolo-v5" if model and hasattr(model_config(model), "p2") else "table9")
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    study = PRESETS[preset]
    if model and not hasattr(model_config(model), study.switches[0]):
        raise InputError(f"--preset {preset} varies switches of {study.model}, which {model} lacks")
    return study
