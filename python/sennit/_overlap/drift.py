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
# A first window between those two limits may show either, so it is reviewed once this many steps have been timed.
DOUBT_LASTS = 60
# Reviews take at most this part of a job's time, however its speeds swing. This many may be taken in advance.
REVIEWS_SHARE, REVIEWS_AHEAD = 0.0025, 5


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
        self._samples = 0
        self._doubts_first_window = False
        self._review_cost = 0.0
        self._debt = 0.0  # the seconds of reviews that training has not yet earned

    def expect(self, pace: Pace, overhead: float) -> None:
        """Begins anew. `overhead` is the host's time for the plan's operations, which another plan might also save."""
        self._expected, self._overhead = pace, overhead
        self._paces.clear()
        self._bands = []
        self._samples = 0
        self.has_drifted = self._doubts_first_window = False

    def note_review(self, seconds: float) -> None:
        self._review_cost = seconds
        self._debt += seconds

    def recent(self) -> Pace:
        return _typical(list(self._paces)[-WINDOW:]) if self._paces else self._expected

    def observe(self, pace: Pace) -> None:
        self._paces.append(pace)
        self._samples += 1
        self._debt = max(self._debt - REVIEWS_SHARE * self._steps_per_sample * math.fsum(pace), 0.0)
        if self._samples == WINDOW:
            self._learn_what_is_usual()
        self.has_drifted = (
            self._samples >= 2 * WINDOW
            and self._debt <= (REVIEWS_AHEAD - 1) * self._review_cost
            and (self._is_unusual(pace) or (self._doubts_first_window and self._samples >= DOUBT_LASTS))
            and self._has_something_to_gain()
        )

    def _has_something_to_gain(self) -> bool:
        recent = self.recent()
        return recent.waited + self._overhead > LEAST_GAIN * sum(recent)

    def _learn_what_is_usual(self) -> None:
        """The first window sets the standard, unless it is so far from the model that drift must have come first."""
        seen = _typical(self._paces)
        step = min(sum(seen), sum(self._expected))
        for value, expected, values in zip(seen, self._expected, zip(*self._paces, strict=True), strict=True):
            usual = value if abs(value - expected) <= MODEL_ERROR * step else expected
            margin = DRIFT * step + _noise(values, value)
            self._bands.append((usual - margin, usual + margin))
            self._doubts_first_window |= abs(usual - expected) > margin

    def _is_unusual(self, last: Pace) -> bool:
        """Some time is on one side of its band in both windows and in the last step."""
        if all(low <= value <= high for value, (low, high) in zip(last, self._bands, strict=True)):
            return False
        paces = list(self._paces)
        older, newer = _typical(paces[:WINDOW]), _typical(paces[WINDOW:])
        return any(
            min(values) > high or max(values) < low
            for *values, (low, high) in zip(older, newer, last, self._bands, strict=True)
        )
