"""Which column of a layer or table names the class. Only its heading can say so."""

import re
from collections.abc import Mapping, Sequence

from rsdet_reference.config import ReadingOptions
from rsdet_reference.errors import InputError
from rsdet_reference.text import folded

_HEADINGS = (  # the likelier first
    re.compile(r"(class|label|category)([ _]?name)?"),
    re.compile(r"species|type|kind|cls|(class|label|category)[ _]?id"),
)
_AKIN = re.compile(r"[ck]las|label|categ|species|type|kind|code")
_FEW = 10  # so many values may all differ, and still be classes


def class_column(
    source: object, columns: Mapping[str, Sequence[str]], options: ReadingOptions, spare: bool
) -> str | None:
    """Its name, or None where no column could tell classes apart. Asks where one only might.

    `spare` says that a column is rarely there for anything else, as in a table of boxes.
    """
    if options.class_name or options.class_field == "none":
        return None
    if asked := options.class_field:
        for name in (name for name in columns if folded(name) == folded(asked)):
            return name
        raise InputError(f"{source} has no column {asked!r}; it has {_listed(columns)}")
    filled = {name: values for name, values in columns.items() if any(values)}
    first, second = ([n for n in filled if own.fullmatch(folded(n))] for own in _HEADINGS)
    named = first or [name for name in second if spare or _is_mostly_filled(filled[name])]
    if len(named) == 1 and len(set(values := filled[named[0]])) <= max(_FEW, len(values) / 2):
        return named[0]
    if doubtful := named or [n for n, values in filled.items() if spare or _might_be(n, values)]:
        raise InputError(
            f"{' or '.join(doubtful)} could name the classes of {source}. Choose with "
            f"--class-field, or pass --class-name NAME for one class. It has {_listed(filled)}"
        )
    return None


def _might_be(name: str, values: Sequence[str]) -> bool:
    """It sorts the features by a few words, or by anything if its name is akin to a class's."""
    akin, filled = _AKIN.search(folded(name)), list(filter(None, values))
    kinds = {value for value in filled if akin or value[0].isalpha()}
    most = max((len(filled) + 1) / 2, _FEW if akin else 0)
    return _is_mostly_filled(values) and 1 < len(kinds) <= most


def _is_mostly_filled(values: Sequence[str]) -> bool:
    return 2 * sum(map(bool, values)) > len(values)


def _listed(columns: Mapping[str, Sequence[str]]) -> str:
    """Each column with an example."""
    examples = (f"{name} ({max(values, default='')[:20]!r})" for name, values in columns.items())
    return ", ".join(examples) or "no columns"
