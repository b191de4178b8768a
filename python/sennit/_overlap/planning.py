"""Turns a model and its timings into a plan that all ranks hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import torch.distributed as dist

from sennit import _planner
from sennit._overlap.channel import Channel
from sennit._overlap.drift import DRIFT, LEAST_GAIN, Pace, is_worth_switching
from sennit._overlap.layout import granule, padded_bytes
from sennit._overlap.slot import Slot
from sennit._overlap.warm_up import Timings

# What is assumed before anything is measured: a 10 Gbit/s link, as busy as the processor.
NOMINAL_START = 200e-6
NOMINAL_PER_BYTE = 1e-9

Answer = TypeVar("Answer")


@dataclass
class Profile:
    """The planner's input. `order` has the index of each tensor's slot."""

    order: list[int]
    tensors: list[_planner.Tensor]
    link: _planner.Link
    gap: float = 0.0
    # The passes as they were measured, without updates.
    forward: float = 0.0
    backward: float = 0.0

    def _whole_sum(self) -> list[_planner.Cost]:
        halves = [self.link.reduce_scatter, self.link.all_gather]
        return [self.link.all_reduce] if self.link.all_reduce else [cost for cost in halves if cost]

    def communication(self) -> float:
        return sum(cost.per_byte for cost in self._whole_sum()) * sum(tensor.bytes for tensor in self.tensors)

    def tiny_sum(self) -> float:
        return sum(cost.start + cost.latency for cost in self._whole_sum())

    def overhead(self, plan: _planner.Plan) -> float:
        return self.link.host * len(plan.operations)

    def pace(self, plan: _planner.Plan) -> Pace:
        """What the model expects of a plan that was made for this profile."""
        compute = max(tensor.ready for tensor in self.tensors) + self.gap + sum(each.forward for each in self.tensors)
        return Pace(self.forward, self.backward, max(plan.step - compute - self.overhead(plan), 0.0))

    def changed_to(self, forward: float, backward: float, link: _planner.Link) -> "Profile":
        """Every layer keeps its share of each pass."""
        forward_by, backward_by = (
            new / old if new > 0 and old > 0 else 1.0
            for new, old in ((forward, self.forward), (backward, self.backward))
        )
        tensors = [
            _planner.Tensor(each.bytes, each.ready * backward_by, each.forward * forward_by, each.kind)
            for each in self.tensors
        ]
        return Profile(self.order, tensors, link, self.gap, self.forward * forward_by, self.backward * backward_by)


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
    if channel.has_servers and channel.splits and channel.size > 2:
        whole = _planner.Cost(NOMINAL_START, NOMINAL_PER_BYTE * channel.size / (2 * channel.size - 2))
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
    return replace(profile, gap=0.0 if at_once else timings.gap, forward=timings.forward, backward=timings.backward)


def make_plan(profile: Profile, channel: Channel, needs_norms: bool, scheme: str) -> _planner.Plan:
    return _planner.plan(
        profile.tensors, profile.link, granule=granule(channel), gap=profile.gap, needs_norms=needs_norms, scheme=scheme
    )


@dataclass
class Revision:
    stale_step: float  # that the plan in use takes now
    plan: _planner.Plan | None  # if it is worth the switch
    reason: str


def _what_changed(old: Profile, new: Profile, step: float) -> str:
    times = {
        "forward": (old.forward, new.forward),
        "backward": (old.backward, new.backward),
        "communication": (old.communication(), new.communication()),
    }
    times = {name: pair for name, pair in times.items() if abs(pair[1] - pair[0]) > DRIFT * min(step, 2 * min(pair))}
    if max(old.tiny_sum(), new.tiny_sum()) > 2 * min(old.tiny_sum(), new.tiny_sum()):
        times["a tiny all-reduce"] = old.tiny_sum(), new.tiny_sum()
    changes = [f"{name} went from {1000 * was:.4g} to {1000 * now:.4g} ms" for name, (was, now) in times.items()]
    return ", ".join(changes) or "no one time has changed much"


def revise(
    plan: _planner.Plan, made_for: Profile, now: Profile, channel: Channel, needs_norms: bool, scheme: str
) -> Revision:
    """Scores the plan in use and a fresh one by the same model, on the same new figures."""
    stale = _planner.step_under(
        plan, now.tensors, now.link, granule=granule(channel), gap=now.gap, needs_norms=needs_norms
    )
    fresh = make_plan(now, channel, needs_norms, scheme)
    changes = _what_changed(made_for, now, stale)
    if not is_worth_switching(stale, fresh.step):
        return Revision(stale, None, f"{changes}; no plan would save over {LEAST_GAIN:.0%} of a step")
    return Revision(stale, fresh, f"{changes}; a new plan should save {1 - fresh.step / stale:.1%} of a step")


def from_rank_0(channel: Channel, find: Callable[[], Answer]) -> Answer:
    """A collective. Every rank gets what rank 0 finds."""
    box = [find() if channel.rank == 0 else None]
    dist.broadcast_object_list(box, group=channel.group, device=channel.device, group_src=0)
    assert box[0] is not None
    return box[0]
