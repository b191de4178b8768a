"""Times spans of work on the device that computes, without waiting for it."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._spans: defaultdict[Hashable, list[tuple[Any, Any]]] = defaultdict(list)

    @contextlib.contextmanager
    def timing(self, what: Hashable) -> Iterator[None]:
        start = self._now()
        yield
        self._spans[what].append((start, self._now()))

    def median(self, what: Hashable) -> float:
        """Waits for the device."""
        return statistics.median([self._between(*span) for span in self._spans[what]] or [0.0])

    def _now(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))

    def _between(self, start: Any, end: Any) -> float:
        if self._device.type != "cuda":
            return float(end - start)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000
