"""What is still owed to the script: gradients that have not arrived, and updates that wait for them.

Settling only waits and never starts a collective, so any rank may settle anything at any time.
"""

import functools
import sys
import time
from collections import defaultdict
from collections.abc import Iterable

import torch

from sennit._overlap import guards, ties
from sennit._overlap.journal import Journal
from sennit._overlap.meter import Stall
from sennit._overlap.slot import Delivery, Slot, Update

# Deliveries with operations that may still be in flight.
_open: list[Delivery] = []
# By the id of the script's gradient.
_slots_of_gradients: dict[int, Slot] = {}


def open_delivery(delivery: Delivery) -> None:
    _open.append(delivery)


def slot_of_gradient(gradient: object) -> Slot | None:
    return _slots_of_gradients.get(id(gradient))


def owe_gradient(slot: Slot, guarded_class: type[torch.Tensor]) -> None:
    """Leaves `slot.gradient` to be filled at its first use."""
    assert slot.gradient is not None
    guards.guard(slot.gradient, lambda: settle([slot]))
    _slots_of_gradients[id(slot.gradient)] = slot
    slot.gradient.__class__ = guarded_class


def owe_update(slot: Slot, update: Update) -> None:
    guards.guard(slot.parameter, lambda: _on_parameter_use(slot))
    slot.update = update
    slot.journal.pending_updates += 1


def _on_parameter_use(slot: Slot) -> None:
    """Also applies every other update whose gradient is here: before a wait that is free, and one call is cheaper."""
    delivery = slot.delivery
    assert delivery is not None
    if not delivery.has_arrived(slot):
        settle(_updates_due(delivery))
        delivery.wait_for([slot])
    settle(_updates_due(delivery))
    settle([slot])


def _updates_due(delivery: Delivery) -> list[Slot]:
    arrived: dict[int, bool] = {}
    due = []
    for slot in delivery.slots:
        if slot.update is not None:
            if slot.bundle not in arrived:
                arrived[slot.bundle] = delivery.has_arrived(slot)
            if arrived[slot.bundle]:
                due.append(slot)
    return due


def _release_gradient(slot: Slot, tied_to: Delivery | None = None) -> None:
    if slot.gradient is not None:
        if _slots_of_gradients.pop(id(slot.gradient), None):
            guards.release(slot.gradient)
            if tied_to is None:
                slot.gradient.__class__ = torch.Tensor
            else:
                ties.tie(slot, slot.gradient, tied_to)
        slot.gradient = None


def _references_to_gradient(slot: Slot) -> int:
    return sys.getrefcount(slot.gradient)


def forget_dropped_gradients(slots: Iterable[Slot]) -> None:
    """Frees the gradients that the script has let go, which then need no filling."""
    held_by_the_layer = 3  # the slot, the guard and the count's own argument
    with guards.LOCK, torch._C.DisableTorchFunctionSubclass():
        for slot in slots:
            if (
                slot.gradient is not None
                and slot.parameter.grad is not slot.gradient
                and slot.gradient._use_count() == 1
                and _references_to_gradient(slot) <= held_by_the_layer
            ):
                _release_gradient(slot)


def settle(slots: Iterable[Slot]) -> None:
    with guards.LOCK:
        by_delivery = defaultdict(list)
        for slot in slots:
            if slot.delivery is not None:
                by_delivery[slot.delivery].append(slot)
        for delivery, owed in by_delivery.items():
            with delivery.channel.on_training_stream():
                _settle_from(delivery, owed)


def settle_as_they_arrive(slots: list[Slot]) -> None:
    """Uses the wait for the last ones to fill the first."""
    settle([slot for slot in slots if slot.delivery is not None and slot.delivery.has_arrived(slot)])
    settle(slots)


def _settle_from(delivery: Delivery, slots: list[Slot]) -> None:
    # If this fails or is interrupted, all is still owed.
    delivery.wait_for(slots)
    journal = slots[0].journal
    updated = [slot for slot in slots if slot.update is not None]
    start = time.monotonic()
    try:
        with Stall():
            guards.run_apart(lambda: _pay(slots))
    finally:
        # Even after an error in the optimizer: nothing may be applied twice.
        for slot in slots:
            if slot.update is not None:
                guards.release(slot.parameter)
            may_be_clipped = delivery.carries_norms and slot.update is None and not slot.zeroed
            _release_gradient(slot, delivery if may_be_clipped else None)
            slot.delivery = slot.update = None
            slot.factors = []
            slot.zeroed = False
        journal.pending_updates -= len(updated)
    if updated:
        journal.deferred_updates += len(updated)
        if journal.trace:
            journal.trace.span("update", start, time.monotonic(), parameters=len(updated))
        if journal.check_update:
            guards.run_apart(functools.partial(journal.check_update, updated))
        announce(journal, [slot.parameter for slot in updated])


def _pay(slots: list[Slot]) -> None:
    by_factors = defaultdict(list)
    by_update = defaultdict(list)
    for slot in slots:
        if slot.factors:
            by_factors[tuple(map(id, slot.factors))].append(slot)
        if slot.update is not None:
            by_update[slot.update].append(slot)
    for alike in by_factors.values():
        for factor in alike[0].factors:
            torch._foreach_mul_([slot.average for slot in alike], factor)
    for update, due in by_update.items():
        update.apply(due)
    for slot in slots:
        if slot.gradient is None:
            continue
        if slot.zeroed:
            slot.gradient.zero_()
        elif not slot.is_average(slot.gradient):
            slot.gradient.copy_(slot.average)


def announce(journal: Journal, updated: list[torch.nn.Parameter]) -> None:
    """Runs the script's after_update callbacks. They may use any tensor, so the guards stay on."""
    for callback in journal.callbacks:
        guards.run_for_script(functools.partial(callback, list(updated)))


def close(delivery: Delivery) -> None:
    """Settles all of a delivery, after which its buffers are free."""
    with guards.LOCK:
        if delivery in _open:
            settle([slot for slot in delivery.slots if slot.delivery is delivery])
            delivery.wait_for_all()
            if delivery in _open:  # a callback may have flushed
                _open.remove(delivery)


def wait_for_idle_link() -> None:
    """Of every model. It settles nothing."""
    for delivery in list(_open):
        delivery.wait_for_all()


def flush() -> None:
    if guards.is_apart():
        return
    with guards.LOCK:
        for delivery in list(_open):
            close(delivery)
