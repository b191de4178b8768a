"""Times a model's steps after the warm-up: each pass without the layer's own part in it, and the waits for the link.

What the script does between passes, such as an evaluation, is not timed. Nothing here waits for the device.
"""

from dataclasses import dataclass, field

import torch

from sennit._overlap.clock import Moment, between, clock_of, has_passed
from sennit._overlap.drift import Pace

# On a GPU every moment costs an event, so only one step in this many is timed.
STEPS_PER_GPU_SAMPLE = 4
# A forward that no backward follows would collect other models' stalls for ever.
MOST_STALLS = 1 << 14

Span = tuple[Moment, Moment]

_timing: "list[Meter]" = []


def _total(spans: list[Span]) -> float:
    return sum(between(start, end) for start, end in spans)


@dataclass
class _Step:
    """From the end of one exchanged backward to the end of the next. Of several forwards, the last one counts."""

    borders: list[Moment] = field(default_factory=list)  # the start of forward, its end, and the end of backward
    stalls: tuple[list[Span], list[Span]] = field(default_factory=lambda: ([], []))  # within each pass
    waits: list[Span] = field(default_factory=list)

    def is_over(self) -> bool:
        ends = (end for spans in (*self.stalls, self.waits) for _, end in spans)
        return all(map(has_passed, self.borders)) and all(map(has_passed, ends))

    def pace(self) -> Pace:
        forward, backward = (
            max(between(start, end) - _total(stalls), 0.0)
            for start, end, stalls in zip(self.borders, self.borders[1:], self.stalls, strict=False)
        )
        return Pace(forward, backward, _total(self.waits))


class Meter:
    """Call it under guards.LOCK. It times nothing before `start`."""

    def __init__(self, device: torch.device) -> None:
        self.now = clock_of(device)
        self.steps_per_sample = STEPS_PER_GPU_SAMPLE if device.type == "cuda" else 1
        self._steps: int | None = None  # since the start
        self._open: _Step | None = None
        self._closed: _Step | None = None

    def start(self) -> None:
        self._steps = 0
        self._time(_Step())

    def stop(self) -> None:
        self._steps = self._closed = None
        self._time(None)

    def _time(self, step: _Step | None) -> None:
        self._open = step
        _timing[:] = [meter for meter in _timing if meter is not self] + ([self] if step else [])

    def begin_forward(self) -> None:
        if self._open:
            self._open.borders, self._open.stalls = [self.now()], ([], [])

    def end_forward(self) -> None:
        if self._open and self._open.borders:
            self._open.borders[1:] = [self.now()]
            self._open.stalls[0].extend(self._open.stalls[1])
            self._open.stalls[1].clear()

    def end_backward(self) -> Pace | None:
        """That of this step or, on a GPU, of an earlier one that the device has finished since."""
        if self._steps is None:
            return None
        self._steps += 1
        if self._open and len(self._open.borders) == 2:
            self._open.borders.append(self.now())
            self._closed = self._open
        pace = None
        if self._closed and self._closed.is_over():
            pace, self._closed = self._closed.pace(), None
        self._time(_Step() if self._closed is None and self._steps % self.steps_per_sample == 0 else None)
        return pace

    def note_stall(self, start: Moment, is_own_wait: bool) -> None:
        if (step := self._open) is None:
            return
        span = start, self.now()
        if is_own_wait:
            step.waits.append(span)
        if step.borders:
            stalls = step.stalls[len(step.borders) - 1]
            stalls.append(span)
            if len(stalls) > MOST_STALLS:
                self._time(None)


class Stall:
    """A context in which the layer keeps the script from computing. It may fall within any model's pass.

    `waiter` is the meter of the model whose gradients are being waited for, if that is the cause.
    """

    __slots__ = ("_starts", "_waiter")

    def __init__(self, waiter: Meter | None = None) -> None:
        self._waiter = waiter

    def __enter__(self) -> None:
        self._starts = [(meter, meter.now()) for meter in _timing]

    def __exit__(self, *_: object) -> None:
        for meter, start in self._starts:
            meter.note_stall(start, meter is self._waiter)
