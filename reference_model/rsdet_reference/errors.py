"""Failures that the user can mend. The command line prints them without a traceback."""

from importlib.util import find_spec


class InputError(ValueError):
    """A file or option is wrong. The message names it, and the remedy."""


class UnknownPartError(InputError):
    """A dataset lacks a list or folder that was named."""


class UnreachableError(InputError):
    """Starting weights could not be fetched."""


class TrainingError(RuntimeError):
    """Training can't go on. The message gives the cause."""


def require_at_least(minimum: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, got {value}")


def require_geo(module: str, path: object) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{path} needs the 'geo' extra: run pip install \".[geo]\" in a clone of rsdet-blocks"
        )


def cause_of(error: Exception) -> str:
    """What a reader stumbled over, to follow the name of the entry that it was reading."""
    return f" has no {error}" if isinstance(error, KeyError) else f": {error}"
