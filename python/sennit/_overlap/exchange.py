"""The communication of one backward pass. Every rank launches the same operations in the same order."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from sennit import _backend
from sennit._overlap.layout import Layout
from sennit._overlap.meter import Meter, Stall
from sennit._overlap.slot import Slot
from sennit._overlap.trace import Trace, without_queueing
from sennit._planner import Operation

# Shorter waits are left out of the trace.
SHORTEST_WAIT = 50e-6


class Flags(NamedTuple):
    wants_norms: bool
    cannot_defer: bool  # and so cannot use the norms, which then no rank may
    has_collectives_in_backward: bool
    has_drifted: bool


FLAGS = len(Flags._fields)


@dataclass
class Launch:
    """Kept for the trace."""

    operation: Operation
    work: dist.Work
    start: float
    end: float | None = None


class Exchange:
    def __init__(
        self, layout: Layout, slots: list[Slot], trace: Trace | None, meter: Meter, launches_early: bool
    ) -> None:
        self.channel = layout.channel
        self.slots = slots
        self.carries_norms = layout.needs_norms
        self._layout = layout
        self._trace = trace
        self._meter = meter
        self._launches_early = launches_early
        self._launches: list[Launch] = []
        self._next = 0
        self._missing = [len(members) for members in layout.members]
        self._reductions: list[tuple[int, dist.Work]] = []
        self._reduced: dict[int, Any] = {}
        self._awaited: list[list[dist.Work]] = [[] for _ in layout.members]
        self._control = torch.empty(0)
        self._control_work: dist.Work | None = None
        self._flags: Flags | None = None
        self._norms: torch.Tensor | None = None

    def add(self, slot: Slot) -> None:
        """The slot's gradient is in its buffer."""
        self._missing[slot.bundle] -= 1
        if self._missing[slot.bundle] == 0 and self._launches_early:
            self._launch_what_is_ready()

    def _launch_what_is_ready(self) -> None:
        plan = self._layout.plan
        while self._next < len(plan.operations):
            operation = plan.operations[self._next]
            if operation.kind == "control" or self._missing[plan.blocks[operation.block].bundle]:
                return
            self._launch(operation)

    def _launch(self, operation: Operation) -> None:
        self._next += 1
        start = time.monotonic()
        if operation.kind == "control":
            work = self._control_work = self.channel.all_reduce(self._control, self.channel.control_priority)
        else:
            block = operation.block
            if operation.kind == "all_gather":
                work = self.channel.all_gather(self._reduced.pop(block), operation.priority)
            else:
                if operation.kind == "all_reduce":
                    work = self.channel.all_reduce(self._layout.blocks[block], operation.priority)
                else:
                    work, self._reduced[block] = self.channel.reduce_scatter(
                        self._layout.blocks[block], operation.priority
                    )
                self._reductions.append((block, work))
            self._awaited[self._layout.plan.blocks[block].bundle].append(work)
        if self._trace:
            self._time(Launch(operation, work, start))

    def complete(self, flags: Flags, used: list[bool], after_control: Callable[[], None]) -> None:
        """Launches all the rest, so that no later read needs anything from another rank's script.

        The control message sums the flags, `used` (which may be empty) and, if the plan has them, squared norms.
        """
        self._launch_what_is_ready()
        self._control = torch.tensor([*flags, *used], dtype=torch.float64)
        self._control = self._control.to(self.channel.device, non_blocking=True)
        if self._layout.needs_norms:
            self._control = torch.cat([self._control, self._squares_of_own_parts()])
        self._launch(self._layout.plan.operations[self._next])
        after_control()
        self._launch_what_is_ready()

    def _squares_of_own_parts(self) -> torch.Tensor:
        # In float64 the rounded norm does not depend on where the blocks were cut, and float32 cannot overflow it.
        squares = torch.zeros(len(self.slots), dtype=torch.float64, device=self.channel.device)
        for block, work in self._reductions:
            pieces = self._layout.own_pieces[block]
            self._wait([work])
            if pieces.views:
                norms = torch.stack(torch._foreach_norm(pieces.views, 2, dtype=torch.float64))
                squares.index_add_(0, pieces.slot_indices, norms.square_())
        return squares

    def _wait(self, works: list[dist.Work]) -> None:
        start = time.monotonic()
        with self.channel.on_training_stream(), Stall(self._meter):  # a wait orders only the current stream
            for work in works:
                work.wait()
        if self._trace and (end := time.monotonic()) - start > SHORTEST_WAIT:
            self._trace.span("wait", start, end)

    def _summed_control(self) -> torch.Tensor:
        if self._control_work is not None:
            self._wait([self._control_work])
            self._control_work = None
        return self._control

    def flags(self) -> Flags:
        """Those that any rank has raised."""
        if self._flags is None:
            self._flags = Flags(*(count > 0 for count in self._summed_control()[:FLAGS].tolist()))
        return self._flags

    def used_anywhere(self) -> list[bool]:
        return [count > 0 for count in self._summed_control()[FLAGS : FLAGS + len(self.slots)].tolist()]

    def norms(self) -> torch.Tensor | None:
        if self.carries_norms and self._norms is None and not self.flags().cannot_defer:
            self._norms = self._summed_control()[-len(self.slots) :].sqrt()
        return self._norms

    def has_arrived(self, slot: Slot) -> bool:
        return all(work.is_completed() for work in reversed(self._awaited[slot.bundle]))

    def wait_for(self, slots: list[Slot]) -> None:
        for slot in slots:
            self._wait_for_bundle(slot.bundle)

    def _wait_for_bundle(self, bundle: int) -> None:
        if works := self._awaited[bundle]:
            self._wait(works)
            works.clear()

    def wait_for_all(self) -> None:
        for bundle in range(len(self._awaited)):
            self._wait_for_bundle(bundle)
        self._summed_control()
        if self._trace:
            self._write_spans(self._trace)

    def _time(self, launch: Launch) -> None:
        self._launches.append(launch)
        if _backend.of(self.channel.group, self.channel.device.type) is None:
            launch.work.get_future().add_done_callback(lambda _: setattr(launch, "end", time.monotonic()))

    def _write_spans(self, trace: Trace) -> None:
        launches, self._launches = self._launches, []
        now = time.monotonic()
        transfers = []
        for launch in launches:
            launch.end = launch.end or _backend.finished_at(launch.work) or now
            if launch.operation.kind == "control":
                trace.span("control", launch.start, launch.end)
            else:
                transfers.append((launch.start, launch.end, launch.operation))
        for start, end, operation in without_queueing(transfers):
            size = self._layout.plan.blocks[operation.block].bytes
            name = self._layout.name_of(operation.block)
            trace.span(operation.kind, start, end, name, block=operation.block, bytes=size, priority=operation.priority)
        trace.write()
