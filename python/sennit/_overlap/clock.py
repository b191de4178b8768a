"""Moments on the timeline of the device that computes."""

import functools
import time
from collections.abc import Callable

import torch

# On a GPU, an event in the stream.
Moment = float | torch.cuda.Event


def _record_event(device: torch.device) -> Moment:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device))
    return event


def clock_of(device: torch.device) -> Callable[[], Moment]:
    return functools.partial(_record_event, device) if device.type == "cuda" else time.monotonic


def has_passed(moment: Moment) -> bool:
    return isinstance(moment, float) or bool(moment.query())  # type: ignore[no-untyped-call]


def between(start: Moment, end: Moment) -> float:
    """Both must have passed."""
    if isinstance(start, float) and isinstance(end, float):
        return end - start
    assert not isinstance(start, float) and not isinstance(end, float)
    return float(start.elapsed_time(end)) / 1000
