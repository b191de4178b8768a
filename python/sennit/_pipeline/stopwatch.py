"""Times spans of work on the device that computes, without waiting for it."""

import statistics
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._spans: defaultdict[Hashable, list[tuple[Any, Any]]] = defaultdict(list)

    def note(self, what: Hashable, start: Any) -> None:
        """`start` is from `now`."""
        self._spans[what].append((start, self.now()))

    def median(self, what: Hashable) -> float:
        """Waits for the device."""
        return statistics.median([self._between(*span) for span in self._spans[what]] or [0.0])

    def now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return torch.cuda.current_stream(self._device).record_event(event)

    def _between(self, start: Any, end: Any) -> float:
        if not self._on_gpu:
            return float(end - start)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000
