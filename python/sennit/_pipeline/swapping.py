"""Takes layers' saved tensors away after forward and fetches them ahead of backward, on one thread and so in order."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from sennit import _settings
from sennit._pipeline import stores
from sennit._pipeline.saved import Ledger, Saved

_TRIAL_BYTES, _TRIALS = 4 << 20, 2  # the first pays for fresh memory
_FADING = 0.95  # what each transfer leaves of the earlier ones, in the measured bandwidth


class Swapper:
    def __init__(self, device: torch.device, most_bandwidth: float) -> None:
        self._device, self._most_bandwidth = device, most_bandwidth
        self._thread = ThreadPoolExecutor(1, "sennit-swap")
        self._store: stores.Store | None = None
        self._bytes = self._seconds = 0.0  # of recent transfers
        self._due = 0.0  # when the last copy may end, at the most bandwidth
        self._room = 0
        self._ledger = Ledger()
        self._tickets: dict[Saved, Future[Any]] = {}
        self._leaving: deque[Saved] = deque()
        self._expected: deque[Saved] = deque()
        self._coming: dict[Saved, Future[None]] = {}

    def bandwidth(self) -> float:
        """In bytes per second, or 0 if there is nowhere to swap to. The first call opens the store."""
        if self._store is None and self._most_bandwidth:
            try:
                self._open()
            except OSError as error:
                _settings.log("warn", f"the pipeline cannot swap ({error}); set TMPDIR to a disk with room")
                self._most_bandwidth = 0
        return min(self._most_bandwidth, self._bytes / self._seconds) if self._store else 0

    @contextlib.contextmanager
    def step(self, room: int, ledger: Ledger) -> Iterator[None]:
        """`room` is for the bytes on their way out, or fetched and not yet taken. One layer's may always be."""
        self._room, self._ledger = room, ledger
        try:
            yield
        finally:
            self.forget()

    def put_away(self, saved: Saved) -> None:
        """Queues it first, so that the copies follow each other without a gap, and then waits for room."""
        assert self._store
        self._leaving.append(saved)
        self._tickets[saved] = self._thread.submit(
            self._put, self._store, saved, self._store.mark(), time.perf_counter()
        )
        while len(self._leaving) > 1 and sum(each.nbytes for each in self._leaving) > self._room:
            self._tickets[self._leaving.popleft()].result()

    def expect(self, in_order: Iterable[Saved]) -> None:
        """Names what `take` will be asked for. Nothing may be put away until all of it has been taken."""
        self._expected.extend(in_order)
        self._fetch_ahead()

    def take(self, saved: Saved) -> None:
        """Waits until its tensors are back."""
        self._coming[saved].result()
        self._leaving.clear()  # whatever left was ahead of it in the queue
        del self._coming[saved], self._tickets[saved]
        self._fetch_ahead()

    def forget(self) -> None:
        """Gives up all that is away."""
        wait([*self._tickets.values(), *self._coming.values()])
        for collection in (self._tickets, self._leaving, self._expected, self._coming):
            collection.clear()
        if self._store:
            self._store.clear()

    def _open(self) -> None:
        store = stores.store_for(self._device)
        block = torch.zeros(_TRIAL_BYTES, dtype=torch.uint8, device=self._device)
        store.reach(store.mark())
        for _ in range(_TRIALS):
            start = time.perf_counter()
            store.get(store.put([block]))
            self._bytes, self._seconds = 2 * _TRIAL_BYTES, time.perf_counter() - start
        self._store = store

    def _fetch_ahead(self) -> None:
        while self._expected and self._store:
            coming = sum(each.nbytes for each in self._coming)
            if coming and coming + self._expected[0].nbytes > self._room:
                return
            saved = self._expected.popleft()
            self._coming[saved] = self._thread.submit(
                self._get, self._store, saved, self._tickets[saved], time.perf_counter()
            )

    def _put(self, store: stores.Store, saved: Saved, mark: Any, asked_at: float) -> Any:
        store.reach(mark)
        with self._paced(saved.nbytes, asked_at):
            ticket = store.put(saved.blocks())
        saved.drop_for_now()
        self._ledger.add(-saved.nbytes)
        return ticket

    def _get(self, store: stores.Store, saved: Saved, ticket: Future[Any], asked_at: float) -> None:
        self._ledger.add(saved.nbytes)
        with self._paced(saved.nbytes, asked_at):
            saved.restore(store.get(ticket.result()))

    @contextlib.contextmanager
    def _paced(self, size: int, asked_at: float) -> Iterator[None]:
        """A copy's time runs from when it was asked for or the last was due, so that late wakings do not add up."""
        start = time.perf_counter()
        yield
        least = size / self._most_bandwidth
        self._bytes = _FADING * self._bytes + size
        self._seconds = _FADING * self._seconds + max(least, time.perf_counter() - start)
        self._due = max(self._due, asked_at) + least
        if (early := self._due - time.perf_counter()) > 0:
            time.sleep(early)
