"""Decides which plan each backward pass runs under. All ranks decide alike, at the same pass."""

from sennit._overlap import link_probe, planning
from sennit._overlap.channel import Channel
from sennit._overlap.exchange import Exchange
from sennit._overlap.journal import Journal
from sennit._overlap.layout import Layout, padded_bytes
from sennit._overlap.slot import Slot
from sennit._overlap.warm_up import Timings
from sennit._planner import Plan
from sennit._settings import Settings

WARM_UP_STEPS = 3
# Reading the control message stalls a GPU's queue, so there it is read only this often.
STEPS_PER_GPU_REVIEW = 16
# Norms join the plan when two reviews in a row find them used, and leave it after this many that do not.
REVIEWS_TO_ADD_NORMS = 2
REVIEWS_TO_DROP_NORMS = 20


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
        self._warm = False
        self._needs_norms = False
        self._reviews_against = 0
        self._layout: Layout | None = None

    def has_warmed_up(self) -> bool:
        return self._journal.steps >= WARM_UP_STEPS

    def review(self, previous: Exchange) -> None:
        if self._warm and self._channel.device.type != "cpu" and self._journal.steps % STEPS_PER_GPU_REVIEW:
            return
        if previous.anyone_asked_for_norms() == self._needs_norms:
            self._reviews_against = 0
            return
        self._reviews_against += 1
        if self._reviews_against >= (REVIEWS_TO_DROP_NORMS if self._needs_norms else REVIEWS_TO_ADD_NORMS):
            self._needs_norms = not self._needs_norms
            self._reviews_against = 0
            if self._warm:
                self._drop_layout()

    def _drop_layout(self) -> None:
        """Frees the buffers before the next ones are made."""
        self._layout = None
        for slot in self._slots:
            slot.shared_gradient = None
            del slot.average

    def end_warm_up(self, timings: Timings) -> None:
        """A collective."""
        self._warm = True
        self._drop_layout()
        self._journal.times.update(forward_s=timings.forward, backward_s=timings.backward)
        # Another backend's order of addition may depend on the cuts, which then must not depend on a measurement.
        if self._settings.deterministic:
            return
        link = link_probe.probe(self._channel, sum(map(padded_bytes, self._slots)))
        self._profile = planning.measured_profile(self._slots, timings, link)
        self._journal.times["communication_s"] = self._profile.communication()

    def layout(self) -> Layout:
        """A collective, if the plan changes."""
        if self._layout is None:
            order, plan = self._find_plan()
            slots = [self._slots[index] for index in order]
            self._layout = Layout(plan, slots, self._channel, self._warm and self._needs_norms, self._shares_buffers)
        return self._layout

    def _find_plan(self) -> tuple[list[int], Plan]:
        if not self._warm:
            return self._profile.order, planning.make_plan(self._profile, self._channel, False, "whole")
        order, plan = planning.agree_on_plan(self._profile, self._channel, self._needs_norms, self._settings.plan)
        self._journal.note_plan(plan, self._needs_norms, measured=not self._settings.deterministic)
        return order, plan
