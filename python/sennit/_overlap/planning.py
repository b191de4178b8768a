"""Turns a model and its timings into a plan that all ranks hold."""

from dataclasses import dataclass
from itertools import pairwise

import torch.distributed as dist

from sennit import _planner
from sennit._overlap.channel import Channel
from sennit._overlap.layout import granule, padded_bytes
from sennit._overlap.slot import Slot
from sennit._overlap.warm_up import Timings

# What is assumed before anything is measured: a 10 Gbit/s link, as busy as the processor.
NOMINAL_START = 200e-6
NOMINAL_PER_BYTE = 1e-9


@dataclass
class Profile:
    """The planner's input. `order` has the index of each tensor's slot."""

    order: list[int]
    tensors: list[_planner.Tensor]
    link: _planner.Link
    gap: float = 0.0

    def communication(self) -> float:
        halves = [self.link.reduce_scatter, self.link.all_gather]
        costs = [self.link.all_reduce] if self.link.all_reduce else [cost for cost in halves if cost]
        return sum(cost.per_byte for cost in costs) * sum(tensor.bytes for tensor in self.tensors)


def _profile(order: list[Slot], ready: list[float], forward: list[float], link: _planner.Link) -> Profile:
    kinds = list(dict.fromkeys(slot.parameter.dtype for slot in order))
    tensors = [
        _planner.Tensor(padded_bytes(slot), ready[place], forward[place], kinds.index(slot.parameter.dtype))
        for place, slot in enumerate(order)
    ]
    return Profile([slot.index for slot in order], tensors, link)


def nominal_profile(slots: list[Slot], channel: Channel) -> Profile:
    """Parameters are used in the order of their registration, for a time in proportion to their size."""
    forward = [padded_bytes(slot) * NOMINAL_PER_BYTE / 3 for slot in slots]
    ready, remaining = [], 2 * sum(forward)
    for seconds in forward:
        ready.append(max(remaining, 0.0))
        remaining -= 2 * seconds
    half = _planner.Cost(NOMINAL_START / 2, NOMINAL_PER_BYTE / 2) if channel.splits else None
    whole = None if channel.preemptive else _planner.Cost(NOMINAL_START, NOMINAL_PER_BYTE)
    return _profile(slots, ready, forward, _planner.Link(half, half, whole, channel.preemptive))


def measured_profile(slots: list[Slot], timings: Timings, link: _planner.Link) -> Profile:
    """A parameter that is never deferred is needed at once, and one that forward did not use is needed last."""
    at_once = [slot for slot in slots if slot.hazard or not slot.journal.may_defer]
    uses = dict.fromkeys(at_once, 0.0)
    uses |= {slot: moment for slot, moment in timings.first_use.items() if slot not in uses}
    uses |= {slot: timings.forward for slot in slots if slot not in uses}
    order = list(uses)
    update_per_byte = timings.update / sum(map(padded_bytes, slots))
    forward = [
        max(end - start, 0.0) + update_per_byte * padded_bytes(slot)
        for slot, (start, end) in zip(order, pairwise([*uses.values(), timings.forward]), strict=True)
    ]
    profile = _profile(order, [timings.ready.get(slot, timings.backward) for slot in order], forward, link)
    profile.gap = 0.0 if at_once else timings.gap
    return profile


def make_plan(profile: Profile, channel: Channel, needs_norms: bool, scheme: str) -> _planner.Plan:
    return _planner.plan(
        profile.tensors, profile.link, granule=granule(channel), gap=profile.gap, needs_norms=needs_norms, scheme=scheme
    )


def agree_on_plan(
    profile: Profile, channel: Channel, needs_norms: bool, scheme: str
) -> tuple[list[int], _planner.Plan]:
    """A collective. Every rank gets the order and the plan that rank 0 finds from its own profile."""
    box: list[tuple[list[int], _planner.Plan] | None] = [None]
    if channel.rank == 0:
        box[0] = profile.order, make_plan(profile, channel, needs_norms, scheme)
    dist.broadcast_object_list(box, group=channel.group, device=channel.device, group_src=0)
    assert box[0] is not None
    return box[0]
