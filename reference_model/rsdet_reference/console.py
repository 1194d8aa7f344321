"""Messages and progress go to standard error, which leaves standard output for results."""

from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

_SECONDS_BETWEEN_LINES = 10

# Paths and class names are the user's text, never markup.
messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
results = Console(markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    messages.print(text)


class _Bar(Progress):
    def stop(self) -> None:
        if not self.disable:  # older versions of rich would print an empty line
            super().stop()


class _Lines(_Bar):
    """A log can't redraw a bar, so it gets a line now and then. Short work leaves none."""

    _printed = 0.0  # when, in seconds since the start

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self._print(task_id)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self._print(task_id)

    def _print(self, task_id: TaskID) -> None:
        task = next(task for task in self.tasks if task.id == task_id)
        if (elapsed := task.elapsed or 0) >= self._printed + _SECONDS_BETWEEN_LINES:
            self._printed, left = elapsed, task.time_remaining
            estimate = f", {timedelta(seconds=left)} left" if left else ""
            say(task.description + f"  {task.percentage:.0f}%{estimate}" * bool(task.total))


def progress_bar(*extra: ProgressColumn, quiet: bool = False) -> Progress:
    """`quiet` is for work that is likely to be short, for which a bar would only flicker."""
    if not messages.is_terminal:
        return _Lines(disable=True, auto_refresh=False, speed_estimate_period=300)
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
        disable=quiet,
    )
