"""Follows one model's forward and backward passes, and keeps the rules of DDP's own reducer."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter

from sennit._overlap import aliases, guards, ledger, optimizers, ties
from sennit._overlap.channel import Channel
from sennit._overlap.exchange import Exchange, Flags
from sennit._overlap.gradients import PendingGradient
from sennit._overlap.graph import earliest_consumers
from sennit._overlap.journal import Journal
from sennit._overlap.schedule import Schedule
from sennit._overlap.slot import Slot
from sennit._overlap.verify import Verifier
from sennit._overlap.warm_up import WarmUp
from sennit._settings import Settings


@guards.never_compiled
def _on_accumulation(reducer: "weakref.ref[Reducer]", index: int, *_: object) -> None:
    if (alive := reducer()) is not None:
        alive.after_accumulation(alive.slots[index])


class Reducer:
    def __init__(
        self,
        parameters: dict[str, Parameter],
        channel: Channel,
        journal: Journal,
        settings: Settings,
        *,
        finds_unused: bool,
        shares_buffers: bool,
    ) -> None:
        self.slots = [Slot(index, *named, journal) for index, named in enumerate(parameters.items())]
        self.journal = journal
        self.channel = channel
        self.warm_up: WarmUp | None = WarmUp(self.slots, journal, channel.device)
        # Launches collectives of its own straight after the control message.
        self.after_control: Callable[[], None] = lambda: None
        self.expects_gradients = False
        # The same on all ranks.
        self.reason_to_resign: str | None = None
        self._finds_unused = finds_unused
        self._collectives_at_forward_end: object = None
        self._saw_collectives = False
        self._schedule = Schedule(self.slots, channel, journal, settings, shares_buffers)
        self._verifier = Verifier(channel, settings.verify) if settings.verify else None
        if self._verifier:
            journal.check_update = self._verifier.check_update
        self._exchange: Exchange | None = None  # while backward runs
        self._previous: Exchange | None = None
        self._previous_is_open = False
        self._ready: set[Slot] = set()
        self._unused: list[Slot] = []
        self._used = [False] * len(self.slots)  # since the last synchronised backward
        self._forward_start = self._forward_end = self._backward_end = time.monotonic()

        # A parameter holds its accumulator weakly.
        self._accumulators = [torch.autograd.graph.get_gradient_edge(slot.parameter).node for slot in self.slots]
        self._hooks = [
            node.register_hook(functools.partial(_on_accumulation, weakref.ref(self), index))
            for index, node in enumerate(self._accumulators)
        ]
        optimizers.observers.add(self)
        for parameter in parameters.values():
            guards.address_taken.setdefault(id(parameter), False)

    def settle(self) -> None:
        """Leaves nothing of this model's pending or guarded."""
        with guards.LOCK:
            if self.warm_up:
                self.warm_up.stop_watching()
            self._close_previous()

    def retire(self) -> None:
        self.settle()
        with guards.LOCK:
            self._schedule.meter.stop()
        while self._hooks:
            self._hooks.pop().remove()
        optimizers.observers.discard(self)
        shared = {key for other in optimizers.observers for key in other.journal.parameter_ids}
        for key in self.journal.parameter_ids - shared:
            guards.address_taken.pop(key, None)

    def _close_previous(self) -> None:
        if self._previous is not None and self._previous_is_open:
            ledger.forget_dropped_gradients(self.slots)
            ledger.close(self._previous)
            ties.untie_all_of(self._previous)
            self._previous_is_open = False

    def require_finished_backward(self) -> None:
        if self._exchange is not None:
            missing = [slot.name for slot in self.slots if slot not in self._ready]
            raise RuntimeError(
                "Expected to have finished reduction in the prior iteration, but "
                f"{len(missing)} parameters got no gradient on rank {self.channel.rank}, among them {missing[:8]}. "
                "Pass find_unused_parameters=True to DistributedDataParallel, and use all of its outputs in the loss"
            )

    def begin_forward(self) -> None:
        self._forward_start = time.monotonic()
        with guards.LOCK:
            if self._previous is not None:
                ledger.forget_dropped_gradients(self.slots)
                ties.untie_all_of(self._previous, only_dropped=True)
            if self.warm_up:
                self.warm_up.begin_forward()
            self._schedule.meter.begin_forward()

    def expect_backward(self, outputs: list[torch.Tensor]) -> None:
        self.expects_gradients = True
        self._forward_end = time.monotonic()
        with guards.LOCK:
            self._schedule.meter.end_forward()
        if self.journal.trace:
            self.journal.trace.span("forward", self._forward_start, self._forward_end)
        if self._finds_unused:
            self._collectives_at_forward_end = self.channel.collectives_so_far()
            reached = earliest_consumers(outputs)
            self._unused = [slot for slot in self.slots if id(slot.parameter) not in reached]

    def after_accumulation(self, slot: Slot) -> None:
        """Adding to a pending gradient is a use like any other, so that one has been settled."""
        with guards.LOCK:
            if self.warm_up:
                self.warm_up.on_accumulation()
            if self._previous_is_open:
                self._close_previous()
            if self._finds_unused and slot.parameter.grad is not None:
                self._used[slot.index] = True
            if self.expects_gradients:
                # Backward records a graph only with create_graph=True.
                with torch.no_grad() if torch.is_grad_enabled() else contextlib.nullcontext():
                    self._send(self._exchange or self._begin_backward(), slot, used=True)

    def _begin_backward(self) -> Exchange:
        if self._verifier and self._verifier.is_over():
            self._verifier = self.journal.check_update = None
        self.channel.note_stream()
        if self._previous is not None:
            self._schedule.read_flags(self._previous)
            self._previous = None
        if self._schedule.has_warmed_up():
            self.warm_up = None
        # With unused parameters, ranks reach a launch at different points among the script's own collectives, if any.
        early = not (self._finds_unused and self.warm_up)
        layout = self._schedule.layout()
        exchange = self._exchange = Exchange(layout, self.slots, self.journal.trace, self._schedule.meter, early)
        if self.warm_up:
            self.warm_up.begin_backward()
        for slot in self._unused:
            self._send(exchange, slot, used=False)
        return exchange

    def _send(self, exchange: Exchange, slot: Slot, used: bool) -> None:
        if slot in self._ready:
            raise RuntimeError(
                f"Expected to mark a variable ready only once, but {slot.name!r} has a second gradient in one backward "
                "pass. It is used outside forward, or in several reentrant checkpoints: pass use_reentrant=False to "
                "checkpoint, or static_graph=True to DistributedDataParallel"
            )
        gradient = slot.parameter.grad
        if gradient is not None and gradient.is_sparse:
            raise RuntimeError(f"the gradient of {slot.name!r} is sparse, which DDP allows only for sparse embeddings")
        if self._verifier:
            self._verifier.on_gradient(slot, gradient)
        if gradient is None:
            slot.average.zero_()
        else:
            # Dividing first, as DDP does, keeps a half-precision sum from overflowing.
            torch.mul(slot.average if slot.is_average(gradient) else gradient, 1 / self.channel.size, out=slot.average)
            if slot.shared_gradient is not None and (used or self._used[slot.index]):
                slot.parameter.grad = slot.shared_gradient
        if self.warm_up:
            self.warm_up.on_gradient(slot, used and gradient is not None)
        self._ready.add(slot)
        exchange.add(slot)
        if len(self._ready) == len(self.slots):
            self._schedule.note_last_gradient()
            torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self._end_backward, exchange))

    @guards.never_compiled
    def _end_backward(self, exchange: Exchange) -> None:
        with guards.LOCK, torch.no_grad():
            if self.journal.trace:
                self.journal.trace.span("backward", self._forward_end, time.monotonic())
            self.expects_gradients = False
            self._exchange = None
            self._ready.clear()
            self.journal.steps += 1
            self.channel.note_stream()
            used, self._used = self._used, [False] * len(self.slots)
            if self._finds_unused and self.warm_up:
                self._saw_collectives |= self.channel.collectives_so_far() != self._collectives_at_forward_end
            flags = Flags(
                self.journal.wants_norms(),
                not self.journal.may_defer,
                self._saw_collectives,
                self._schedule.has_drifted(),
            )
            exchange.complete(flags, used if self._finds_unused else [], self.after_control)
            self._previous, self._previous_is_open = exchange, True
            ledger.open_delivery(exchange)
            if self._verifier:
                self._verifier.check_gradients(exchange)
            slots = self.slots
            if self._finds_unused and not all(used):
                slots = [slot for slot, anywhere in zip(slots, exchange.used_anywhere(), strict=True) if anywhere]
            self._hand_out(exchange, slots)
            self._look_ahead(exchange)
            self._backward_end = time.monotonic()

    def _look_ahead(self, exchange: Exchange) -> None:
        if self.warm_up is None:
            self._schedule.act_on_flags()
        elif exchange.flags().has_collectives_in_backward:
            self.reason_to_resign = "it has find_unused_parameters=True, and other collectives run during backward"
        elif self._schedule.has_warmed_up():
            self._schedule.end_warm_up(self.warm_up.conclude(), exchange.flags())

    def _hand_out(self, exchange: Exchange, slots: list[Slot]) -> None:
        """Leaves each slot's gradient to be filled at its first use, or fills it now."""
        now = []
        defers = self.journal.may_defer and self.warm_up is None
        for slot in slots:
            if slot.parameter.grad is None:
                shared = slot.shared_gradient
                slot.parameter.grad = torch.empty_like(slot.average) if shared is None else shared
            gradient = slot.parameter.grad
            guards.touch(gradient)  # another model may share it
            ties.untie(gradient)
            slot.delivery, slot.gradient = exchange, gradient
            cause = _why_not_pending(gradient) if defers else None
            if cause:
                self.journal.note_undeferred(slot.name, cause)
            if cause or not defers:
                now.append(slot)
            if defers and type(gradient) is torch.Tensor:
                ledger.owe_gradient(slot, PendingGradient)
        ledger.settle_as_they_arrive(now)
        if not defers:
            self._close_previous()
        if self.warm_up:
            for slot in slots:
                if (own := slot.parameter.grad) is not None and not _why_not_pending(own):
                    self.warm_up.watch_gradient(own, slot)

    def before_step(self) -> None:
        if self.warm_up:
            self.warm_up.stop_watching()

    def on_deferral(self, step: optimizers.DeferredStep) -> None:
        if self._verifier:
            self._verifier.on_deferral(step, [slot for slot in step.group_of if slot.journal is self.journal])

    def on_step(self, optimizer: torch.optim.Optimizer, seconds: float, stepped: list[Any]) -> None:
        own = [parameter for parameter in stepped if id(parameter) in self.journal.parameter_ids]
        if not own:
            return
        now = time.monotonic()
        seconds = min(seconds, now - self._backward_end)  # without a closure's time
        if self.journal.trace:
            self.journal.trace.span("update", now - seconds, now, parameters=len(own))
        if self.warm_up:
            with guards.LOCK:
                self.warm_up.on_step(seconds)
        elif self.journal.may_defer and (cause := optimizers.why_never(optimizer)):
            name = next((slot.name for slot in self.slots if slot.parameter is own[0]), "a parameter")
            self.journal.note_undeferred(name, cause)


def _why_not_pending(gradient: torch.Tensor) -> str | None:
    if type(gradient) is not torch.Tensor or gradient.requires_grad:
        return "its gradient is not a plain tensor"
    if aliases.shares_storage(gradient):
        return "its gradient's storage has an alias"
    return None
