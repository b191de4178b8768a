"""Decides which plan each backward pass runs under. All ranks decide alike, at the same pass."""

import gc

import torch

from sennit._overlap import link_probe, planning
from sennit._overlap.channel import Channel
from sennit._overlap.exchange import Exchange, Flags
from sennit._overlap.journal import Journal
from sennit._overlap.layout import Layout, padded_bytes
from sennit._overlap.slot import Slot
from sennit._overlap.warm_up import Timings
from sennit._planner import Plan
from sennit._settings import Settings

WARM_UP_STEPS = 3
# Reading the control message stalls a GPU's queue, so there it is read only this often.
STEPS_PER_GPU_REVIEW = 16


class Schedule:
    def __init__(
        self, slots: list[Slot], channel: Channel, journal: Journal, settings: Settings, shares_buffers: bool
    ) -> None:
        self._slots = slots
        self._channel = channel
        self._journal = journal
        self._settings = settings
        self._shares_buffers = shares_buffers
        self._profile = planning.nominal_profile(slots, channel)
        self._needs_norms = False
        self._flags: Flags | None = None
        self._layout: Layout | None = None
        self._next_plan: tuple[list[int], Plan] | None = (
            self._profile.order,
            planning.make_plan(self._profile, channel, needs_norms=False, scheme="whole"),
        )

    def has_warmed_up(self) -> bool:
        return self._journal.steps >= WARM_UP_STEPS

    def read_flags(self, finished: Exchange) -> None:
        if self._channel.device.type == "cpu" or self._journal.steps % STEPS_PER_GPU_REVIEW == 0:
            self._flags = finished.flags()

    # The next two are collectives. They belong at the end of backward, where the script's own cannot come between.

    def end_warm_up(self, timings: Timings, flags: Flags) -> None:
        self._journal.times.update(forward_s=timings.forward, backward_s=timings.backward)
        # Another backend's order of addition may depend on the cuts, which then must not depend on a measurement.
        if not self._settings.deterministic:
            link = link_probe.probe(self._channel, sum(map(padded_bytes, self._slots)))
            self._profile = planning.measured_profile(self._slots, timings, link)
            self._journal.times["communication_s"] = self._profile.communication()
        # Importing PyTorch leaves a full collection due. Later, each rank would stall the others with it in turn.
        gc.collect()
        self._flags = None
        self._plan(_needs_norms(flags))

    def review(self) -> None:
        if self._flags is not None and _needs_norms(self._flags) != self._needs_norms:
            self._plan(not self._needs_norms)

    def _plan(self, needs_norms: bool) -> None:
        self._needs_norms = needs_norms
        self._next_plan = planning.agree_on_plan(self._profile, self._channel, needs_norms, self._settings.plan)
        self._journal.note_plan(self._next_plan[1], needs_norms, measured=not self._settings.deterministic)

    def layout(self) -> Layout:
        """Call it with nothing pending."""
        if self._next_plan is not None:
            (order, plan), self._next_plan = self._next_plan, None
            # The old buffers go before the new ones are made.
            self._layout = None
            for slot in self._slots:
                slot.average, slot.shared_gradient = torch.empty(0), None
            slots = [self._slots[index] for index in order]
            self._layout = Layout(plan, slots, self._channel, self._needs_norms, self._shares_buffers)
        assert self._layout is not None
        return self._layout


def _needs_norms(flags: Flags) -> bool:
    return flags.wants_norms and not flags.cannot_defer
