"""Letting a run finish its step and save, when it is asked to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """SIGINT and SIGTERM go into the list, and take effect on leaving. A second one at once."""
    received: list[int] = []
    before: dict[int, Any] = {}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, before[number])
        # The loader's workers may have got it too, and torch would raise wherever we then are.
        if child_ended := getattr(signal, "SIGCHLD", None):
            signal.signal(child_ended, signal.SIG_DFL)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                before[number] = handler
                signal.signal(number, note)
    try:
        yield received
    finally:
        for kind, earlier in before.items():
            signal.signal(kind, earlier)
    if received:
        signal.raise_signal(received[0])
