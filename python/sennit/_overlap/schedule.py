"""Decides which plan each backward pass runs under. All ranks decide alike, at the same pass.

Each rank watches its own times, but acts only on the flags of the control message, which are the same everywhere.
"""

import gc
import time

import torch
import torch.distributed as dist

from sennit._overlap import ledger, link_probe, planning
from sennit._overlap.channel import Channel
from sennit._overlap.drift import Watch
from sennit._overlap.exchange import Exchange, Flags
from sennit._overlap.journal import Journal
from sennit._overlap.layout import Layout, padded_bytes, vacate
from sennit._overlap.meter import Meter
from sennit._overlap.slot import Slot
from sennit._overlap.warm_up import Timings
from sennit._planner import Link
from sennit._settings import Settings

WARM_UP_STEPS = 3
# Reading the control message stalls a GPU's queue, so there it is read only this often.
STEPS_PER_GPU_READING = 16


class Schedule:
    def __init__(
        self, slots: list[Slot], channel: Channel, journal: Journal, settings: Settings, shares_buffers: bool
    ) -> None:
        self.meter = Meter(channel.device)
        self._watch = Watch(self.meter.steps_per_sample)
        self._slots = slots
        self._channel = channel
        self._journal = journal
        self._settings = settings
        self._shares_buffers = shares_buffers
        # This rank's latest figures, and those of when the plan was made. Only rank 0's are planned from.
        self._profile = self._planned_profile = planning.nominal_profile(slots, channel)
        self._order = self._profile.order
        self._plan = planning.make_plan(self._profile, channel, needs_norms=False, scheme="whole")
        self._needs_norms = False
        self._flags: Flags | None = None  # that have not been acted on
        self._reviewed_at = 0
        self._layout: Layout | None = None
        self._sees_addresses_taken = False  # of the gradients in this layout

    def has_warmed_up(self) -> bool:
        return self._journal.steps >= WARM_UP_STEPS

    def note_last_gradient(self) -> None:
        if pace := self.meter.end_backward():
            self._watch.observe(pace)

    def has_drifted(self) -> bool:
        return self._watch.has_drifted

    def read_flags(self, finished: Exchange) -> None:
        if self._channel.device.type == "cpu" or self._journal.steps % STEPS_PER_GPU_READING == 0:
            self._flags = finished.flags()
            if self._journal.steps == self._reviewed_at:  # they were sent just before that review
                self._flags = self._flags._replace(has_drifted=False)

    # The next two are collectives. They belong at the end of backward, where the script's own cannot come between.

    def end_warm_up(self, timings: Timings, flags: Flags) -> None:
        self._journal.times.update(forward_s=timings.forward, backward_s=timings.backward)
        # Another backend's order of addition may depend on the cuts, which then must not depend on a measurement.
        if not self._settings.deterministic:
            self._profile = planning.measured_profile(self._slots, timings, self._probe_link())
            self._journal.times["communication_s"] = self._profile.communication()
            self.meter.start()
        # Importing PyTorch leaves a full collection due. Later, each rank would stall the others with it in turn.
        gc.collect()
        self._flags = None
        self._plan_afresh(_needs_norms(flags))

    def act_on_flags(self) -> None:
        flags, self._flags = self._flags, None
        if flags is None:
            return
        # A new plan moves bucket views, whose addresses a rank that cannot defer may have handed out unseen.
        if flags.has_drifted and not (self._shares_buffers and flags.cannot_defer):
            self._review()
        if (needs_norms := _needs_norms(flags)) != self._needs_norms:
            self._journal.note_replan(
                f"the gradients' norms are {'now' if needs_norms else 'no longer'} sent with them"
            )
            self._plan_afresh(needs_norms)

    def _probe_link(self) -> Link:
        ledger.wait_for_idle_link()
        link = link_probe.probe(self._channel, sum(map(padded_bytes, self._slots)))
        self._channel.control_priority = int(link_probe.gains_from_pacing(link, self._channel.size))
        return link

    def _plan_afresh(self, needs_norms: bool) -> None:
        self._needs_norms = needs_norms
        self._order, self._plan = planning.from_rank_0(
            self._channel,
            lambda: (
                self._profile.order,
                planning.make_plan(self._profile, self._channel, needs_norms, self._settings.plan),
            ),
        )
        self._note_new_plan()
        self._watch.expect(self._profile.pace(self._plan), self._profile.overhead(self._plan))

    def _note_new_plan(self) -> None:
        self._planned_profile = self._profile
        self._journal.note_plan(self._plan, self._needs_norms, measured=not self._settings.deterministic)

    def _review(self) -> None:
        """Measures the link again, and takes the passes of the slowest rank, for which all others wait."""
        start = time.monotonic()
        self._reviewed_at = self._journal.steps
        self._journal.reviews += 1
        pace = self._watch.recent()
        link = self._probe_link()
        slowest = torch.tensor([pace.forward, pace.backward], dtype=torch.float64, device=self._channel.device)
        dist.all_reduce(slowest, dist.ReduceOp.MAX, self._channel.group)
        forward, backward = slowest.tolist()
        self._profile = self._profile.changed_to(forward, backward, link)
        self._journal.times.update(
            forward_s=forward, backward_s=backward, communication_s=self._profile.communication()
        )

        revision = planning.from_rank_0(
            self._channel,
            lambda: planning.revise(
                self._plan, self._planned_profile, self._profile, self._channel, self._needs_norms, self._settings.plan
            ),
        )
        if revision.plan is None:
            self._journal.note_plan_kept(revision.reason, revision.stale_step)
        else:
            self._journal.note_replan(revision.reason)
            self._plan = revision.plan
            self._note_new_plan()
            pace = pace._replace(waited=max(pace.waited - (revision.stale_step - self._plan.step), 0.0))
        self._watch.expect(pace, self._profile.overhead(self._plan))
        self._watch.note_review(time.monotonic() - start)

    def layout(self) -> Layout:
        """Call it with nothing pending."""
        if self._layout is None or self._layout.plan is not self._plan:
            # The old buffers go before the new ones are made.
            self._layout = None
            for slot in self._slots:
                vacate(slot, address_may_be_held=self._sees_addresses_taken and not self._journal.may_defer)
            slots = [self._slots[index] for index in self._order]
            self._layout = Layout(self._plan, slots, self._channel, self._needs_norms, self._shares_buffers)
            self._sees_addresses_taken = self.has_warmed_up() and self._journal.may_defer
        return self._layout


def _needs_norms(flags: Flags) -> bool:
    return flags.wants_norms and not flags.cannot_defer
