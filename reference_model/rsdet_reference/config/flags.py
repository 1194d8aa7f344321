"""The flags of a run, for the command line: every field of the groups and configs, with its help.

Their defaults depend on the model and its recipe, so each flag is None until it is given.
"""

import inspect
from collections.abc import Mapping
from dataclasses import field, fields, make_dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from rsdet_reference.config.groups import DataOptions, MachineOptions, TrainOptions
from rsdet_reference.config.models import BlockChoice, BlockOptions, DetrConfig, YoloConfig
from rsdet_reference.config.recipe import Recipe

_MODEL = dict.fromkeys((DetrConfig, YoloConfig, BlockOptions), "Model")
_HEADINGS = {TrainOptions: "Training", Recipe: "Recipe", DataOptions: "Dataset"}
_HEADINGS = _HEADINGS | _MODEL | {MachineOptions: "Machine"}
_FROM_THE_DATA = ("num_classes", "in_channels")
TYPES = {
    f.name: f.type for group in _HEADINGS for f in fields(group) if f.name not in _FROM_THE_DATA
}


def _flags(name: str, headings: Mapping[type, str]) -> Any:
    hints, helps = {}, []
    sections = {title: Group(title, sort_key=n) for n, title in enumerate(headings.values())}
    for group, title in headings.items():
        for own in (own for own in fields(group) if own.name in TYPES):
            kind = bool if own.type is BlockChoice else own.type  # --block names the others
            hints[own.name] = Annotated[kind | None, Parameter(group=sections[title])]  # type: ignore[operator]
        helps += [inspect.cleandoc(b.__doc__ or "").partition("-\n")[2] for b in group.__mro__]
    about = "What is left out comes from the model and its recipe.\n\nParameters\n----------\n"
    namespace = {"__doc__": about + "\n".join(filter(None, helps))}
    own_fields = [(key, hint, field(default=None)) for key, hint in hints.items()]
    made = make_dataclass(name, own_fields, namespace=namespace, frozen=True, kw_only=True)
    made.__module__ = __name__  # or cyclopts takes it for a built-in type
    return made


ModelFlags: Any = _flags("ModelFlags", _MODEL)
RunFlags: Any = _flags("RunFlags", _HEADINGS)
