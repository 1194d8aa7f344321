"""Which column of a layer names the class."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.text import folded

CLASS_COLUMN = re.compile(r"(class|label|category)([ _]?name)?")
_LIKELY = re.compile(r"class|label|categ|species|type|kind")


def class_column(layer: VectorLayer, asked: str | None) -> tuple[str, list[str]] | None:
    """Its name and each feature's class, or None where no column tells classes apart."""
    if asked == "none" or not len(layer.shapes):
        return None
    columns = {name: _as_text(values) for name, values in layer.columns.items()}
    if asked:
        names = [name for name in columns if folded(name) == folded(asked)]
        if not names:
            raise InputError(f"{layer} has no column {asked!r}; it has {_listed(columns)}")
    else:
        filled = {name: values for name, values in columns.items() if any(values)}
        names = [name for name in filled if CLASS_COLUMN.fullmatch(folded(name))]
        names = names or [name for name, values in filled.items() if _is_plausible(name, values)]
        if len(names) > 1:
            raise InputError(
                f"{' or '.join(names)} could name the classes of {layer}. Choose with "
                f"--class-field, or pass --class-field none for one class. It has {_listed(filled)}"
            )
    return (names[0], columns[names[0]]) if names else None


def _is_plausible(name: str, values: Sequence[str]) -> bool:
    """Most features have a value, and either it is one of a few words or the name says so."""
    filled = list(filter(None, values))
    words = {value for value in filled if value[0].isalpha()}
    is_likely = 2 <= len(words) <= (len(filled) + 1) / 2 or _LIKELY.search(folded(name))
    return 2 * len(filled) > len(values) and bool(is_likely)


def _as_text(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":  # as whole numbers are too, where one is missing
        return ["" if np.isnan(value) else f"{value:.15g}" for value in values.tolist()]
    return ["" if value is None else str(value).strip() for value in values.tolist()]


def _listed(columns: Mapping[str, Sequence[str]]) -> str:
    """Each column with an example."""
    examples = (f"{name} ({max(values)[:20]!r})" for name, values in columns.items())
    return ", ".join(examples) or "no columns"
