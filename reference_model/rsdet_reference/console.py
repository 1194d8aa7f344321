"""Messages and progress go to standard error, which leaves standard output for results."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

# Paths and class names are the user's text, never markup.
messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
results = Console(markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    messages.print(text)


class _Bar(Progress):
    def stop(self) -> None:
        if not self.disable:  # older versions of rich would print an empty line
            super().stop()


def progress_bar(*extra: ProgressColumn, quiet: bool = False) -> Progress:
    return _Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        *extra,
        TimeRemainingColumn(),
        TextColumn("left"),
        console=messages,
        transient=True,
        speed_estimate_period=300,
        disable=quiet or not messages.is_terminal,
    )
