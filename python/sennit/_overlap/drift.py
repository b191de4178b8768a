"""Decides from one rank's step times when the plan should be reviewed. It reads no clock and talks to nobody.

The link's speed shows in the time spent waiting for it. That is enough: a plan can be bettered only by about what it
makes the script wait, so a change of the link that leaves the waits alone leaves nothing to gain.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

# A new plan must shorten the step by more than this part of it.
LEAST_GAIN = 0.03
# Steps are judged by the medians of two windows of this many.
WINDOW = 6
# Parts of a step by which a time must differ: from what has been usual, and at first from what the model expected.
DRIFT, MODEL_ERROR = 0.05, 0.25
# After each review in a row, training goes on for this many times its cost before the next. Twice the last figure
# without a review ends the row. So reviews take at most 0.25% of a long job, however its speeds swing.
RESTS = (1, 4, 16, 64, 256, 1024)


class Pace(NamedTuple):
    """In seconds."""

    forward: float
    backward: float
    waited: float


def _typical(paces: Sequence[Pace]) -> Pace:
    """Of two middle values the higher, since a step that follows a pause finds its gradients there."""
    return Pace(*map(statistics.median_high, zip(*paces, strict=True)))


def _noise(values: Sequence[float], middle: float) -> float:
    """About twice the standard deviation, however far a few of the values stray."""
    return 3 * statistics.median_low(abs(value - middle) for value in values)


def is_worth_switching(stale_step: float, fresh_step: float) -> bool:
    return fresh_step < (1 - LEAST_GAIN) * stale_step


class Watch:
    def __init__(self, steps_per_sample: int = 1) -> None:
        self.has_drifted = False
        self._steps_per_sample = steps_per_sample
        self._paces: deque[Pace] = deque(maxlen=2 * WINDOW)
        self._expected = Pace(0, 0, 0)
        self._overhead = 0.0
        self._bands: list[tuple[float, float]] = []  # of each time, once a window has been seen
        self._reviews_in_a_row = 0
        self._review_cost = 0.0
        self._since_review = 0.0

    def expect(self, pace: Pace, overhead: float) -> None:
        """Begins anew. `overhead` is the host's time for the plan's operations, which another plan might also save."""
        self._expected, self._overhead = pace, overhead
        self._paces.clear()
        self._bands = []
        self.has_drifted = False

    def note_review(self, seconds: float) -> None:
        if self._since_review > 2 * RESTS[-1] * self._review_cost:
            self._reviews_in_a_row = 0
        self._reviews_in_a_row = min(self._reviews_in_a_row + 1, len(RESTS))
        self._review_cost, self._since_review = seconds, 0.0

    def recent(self) -> Pace:
        return _typical(list(self._paces)[-WINDOW:]) if self._paces else self._expected

    def observe(self, pace: Pace) -> None:
        self._paces.append(pace)
        self._since_review += self._steps_per_sample * math.fsum(pace)
        if len(self._paces) == WINDOW:
            self._learn_what_is_usual()
        self.has_drifted = len(self._paces) == 2 * WINDOW and self._has_rested() and self._is_unusual(pace)

    def _has_rested(self) -> bool:
        return self._since_review >= RESTS[self._reviews_in_a_row - 1] * self._review_cost

    def _learn_what_is_usual(self) -> None:
        """The first window sets the standard, unless it is so far from the model that drift must have come first."""
        seen = _typical(self._paces)
        step = min(sum(seen), sum(self._expected))
        for value, expected, values in zip(seen, self._expected, zip(*self._paces, strict=True), strict=True):
            usual = value if abs(value - expected) <= MODEL_ERROR * step else expected
            margin = DRIFT * step + _noise(values, value)
            self._bands.append((usual - margin, usual + margin))

    def _is_unusual(self, last: Pace) -> bool:
        """Some time is on one side of its band in both windows and in the last step, and there is something to gain."""
        if all(low <= value <= high for value, (low, high) in zip(last, self._bands, strict=True)):
            return False
        paces = list(self._paces)
        older, newer = _typical(paces[:WINDOW]), _typical(paces[WINDOW:])
        return newer.waited + self._overhead > LEAST_GAIN * sum(newer) and any(
            min(values) > high or max(values) < low
            for *values, (low, high) in zip(older, newer, last, self._bands, strict=True)
        )
