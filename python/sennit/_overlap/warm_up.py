"""Watches the first steps, in which nothing is deferred: when each parameter is used and its gradient is ready, and
whether any use would have slipped past the guards."""

import time
from dataclasses import dataclass, field

import torch
from torch.nn import Parameter

from sennit._overlap import aliases, gradients, guards
from sennit._overlap.clock import Moment, between, clock_of
from sennit._overlap.graph import earliest_consumers
from sennit._overlap.journal import Journal
from sennit._overlap.slot import Slot

UNSEEN_USE = "it has a use that cannot be guarded, as by a fused extension"


@dataclass
class Pass:
    """A forward, with each slot's first use, or a backward, with each slot's gradient."""

    start: Moment
    moments: dict[Slot, Moment] = field(default_factory=dict)
    end: Moment | None = None

    def length(self) -> float:
        return 0.0 if self.end is None else max(between(self.start, self.end), 0.0)

    def offsets(self) -> dict[Slot, float]:
        return {slot: max(between(self.start, moment), 0.0) for slot, moment in self.moments.items()}


@dataclass
class Timings:
    first_use: dict[Slot, float]  # in order
    ready: dict[Slot, float]
    forward: float
    backward: float
    update: float
    gap: float  # from step() to the next forward


class WarmUp:
    def __init__(self, slots: list[Slot], journal: Journal, device: torch.device) -> None:
        self._slots = slots
        self._journal = journal
        self._device = device
        self._now = clock_of(device)
        self._forwards: list[Pass] = []
        self._backwards: list[Pass] = []
        self._updates: list[float] = []
        self._forward_end = self._now()
        # The watched tensors by id, each with whether taking its address would be noticed.
        self._watched: dict[int, tuple[torch.Tensor, Slot, bool]] = {}
        self._sequence_at_first_use: dict[Slot, int] = {}
        self._unused: set[Slot] = set()
        self._ever_used: set[Slot] = set()
        self._step_end: float | None = None
        self._gaps: list[float] = []
        for slot in slots:
            if type(slot.parameter) is not Parameter:
                slot.hazard = "it is of a subclass of Parameter"

    def _watch(self, tensor: torch.Tensor, slot: Slot) -> None:
        self._unwatch(tensor)
        if self._journal.may_defer:
            marked = aliases.mark_address_untaken(tensor)
            guards.guard(tensor, lambda: self._on_use(tensor, slot))
            self._watched[id(tensor)] = tensor, slot, marked

    def _unwatch(self, tensor: torch.Tensor) -> None:
        if id(tensor) not in self._watched:
            return
        _, slot, marked = self._watched.pop(id(tensor))
        guards.release(tensor)
        is_gradient = tensor is not slot.parameter
        if is_gradient:
            tensor.__class__ = torch.Tensor
            gradients.watched_by.pop(id(tensor), None)
        if marked and aliases.address_was_taken(tensor):
            if is_gradient:
                self._journal.stop_deferring(f"an extension uses the gradient of {slot.name!r} by its address")
            else:
                slot.hazard = UNSEEN_USE

    def _on_use(self, tensor: torch.Tensor, slot: Slot) -> None:
        self._unwatch(tensor)
        if tensor is not slot.parameter:
            return
        if self._forwards and self._forwards[-1].end is None:
            self._forwards[-1].moments[slot] = self._now()
            # An autograd.Function gets its number and then runs without gradients; an operator gets the next number.
            self._sequence_at_first_use[slot] = torch._C._autograd._get_sequence_nr() - (not torch.is_grad_enabled())

    def stop_watching(self) -> None:
        for tensor, _, _ in list(self._watched.values()):
            self._unwatch(tensor)

    def watch_parameters(self) -> None:
        self.stop_watching()
        for slot in self._slots:
            if not slot.hazard:
                self._watch(slot.parameter, slot)

    def watch_gradient(self, gradient: torch.Tensor, slot: Slot) -> None:
        self._watch(gradient, slot)
        if id(gradient) in self._watched:
            gradient.__class__ = gradients.PendingGradient
            gradients.watched_by[id(gradient)] = self._journal

    def begin_forward(self) -> None:
        self._watch_within_gap()
        if self._step_end is not None:
            self._gaps.append(time.monotonic() - self._step_end)
            self._step_end = None
        self._sequence_at_first_use.clear()
        self._unused.clear()
        self._forwards = [*sorted(self._whole(self._forwards), key=self._merit)[:1], Pass(self._now())]

    def end_forward(self, outputs: list[torch.Tensor]) -> None:
        self._forward_end = self._forwards[-1].end = self._now()
        if not self._journal.may_defer:
            return
        # A node that is older than the first use that was seen has taken the parameter unseen.
        consumers = earliest_consumers(outputs)
        for slot in self._slots:
            taken = consumers.get(id(slot.parameter))
            if taken is not None and not slot.hazard and taken < self._sequence_at_first_use.get(slot, taken + 1):
                slot.hazard = UNSEEN_USE

    def on_accumulation(self) -> None:
        if self._watched:
            self._unused = {slot for tensor, slot, _ in self._watched.values() if tensor is slot.parameter}
            self.stop_watching()

    def begin_backward(self) -> None:
        self._backwards.append(Pass(self._forward_end))

    def on_gradient(self, slot: Slot, used: bool) -> None:
        self._backwards[-1].moments[slot] = self._backwards[-1].end = self._now()
        if used:
            self._ever_used.add(slot)
        if used and slot in self._unused:
            slot.hazard = UNSEEN_USE

    def on_step(self, seconds: float) -> None:
        self._updates.append(seconds)
        self._step_end = time.monotonic()
        self._watch_within_gap()

    def _watch_within_gap(self) -> None:
        """Watching takes about as long as deferring will, so it counts, unless a GPU computes on meanwhile."""
        start = time.monotonic()
        self.watch_parameters()
        if self._step_end is not None and self._device.type == "cuda":
            self._step_end += time.monotonic() - start

    @staticmethod
    def _whole(passes: list[Pass]) -> list[Pass]:
        return [each for each in passes if each.end is not None]

    def _merit(self, each: Pass) -> float:
        """The shortest pass is the least disturbed."""
        if isinstance(each.end, torch.cuda.Event):
            each.end.synchronize()
        return each.length()

    def conclude(self) -> Timings:
        if self._journal.may_defer and not guards.sees_addresses_taken():
            for slot in self._slots:
                if slot not in self._ever_used:
                    slot.hazard = slot.hazard or "it was not used while warming up"
        forward, backward = (
            min(self._whole(passes), key=self._merit, default=Pass(self._forward_end))
            for passes in (self._forwards, self._backwards)
        )
        update, gap = min(self._updates, default=0.0), min(self._gaps, default=0.0)
        return Timings(forward.offsets(), backward.offsets(), forward.length(), backward.length(), update, gap)
