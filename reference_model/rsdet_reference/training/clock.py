"""Fitting a run into a number of minutes."""

from time import monotonic

_MARGIN = 0.005  # of the budget, for what comes before and after the run itself
_STEPS_TO_TELL = 5


class Clock:
    """Measures the pace of a run, and says how many more steps its budget allows."""

    def __init__(self) -> None:
        self.started = self._lapped = self._warm = monotonic()
        self.earlier = 0.0  # the seconds of a resumed run's earlier epochs
        self.closing = 0.0  # the seconds that scoring and saving took after the last epoch
        self.steps = 0

    def lap(self) -> float:
        """The seconds since the last lap, or since the start."""
        before, self._lapped = self._lapped, monotonic()
        return self._lapped - before

    @property
    def since_lap(self) -> float:
        return monotonic() - self._lapped

    @property
    def elapsed(self) -> float:
        return monotonic() - self.started

    @property
    def pace(self) -> float:
        """Seconds for a step, with its share of the work between epochs."""
        return (monotonic() - self._warm) / (self.steps - 1) if self.steps > 1 else 0

    def step(self) -> None:
        self.steps += 1
        if self.steps == 1:  # it also started the workers and chose the kernels
            self._warm = monotonic()

    def steps_left(self, minutes: float, unmeasured: float = 0) -> int | None:
        """None while it is too early to tell. `unmeasured` is the work at the end, in steps."""
        seconds = 60 * minutes * (1 - _MARGIN) - 1 - self.earlier - self.elapsed - self.closing
        if seconds <= self.pace:
            return 0
        if self.steps < _STEPS_TO_TELL:
            return None
        return max(0, int((seconds - min(unmeasured * self.pace, 30 * minutes)) / self.pace))
