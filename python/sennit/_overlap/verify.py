"""SENNIT_VERIFY: does each step a second time in DDP's way, and compares."""

import atexit
from collections import defaultdict

import torch
import torch.distributed as dist
from torch import Tensor

from sennit import _settings
from sennit._overlap import guards, wire
from sennit._overlap.channel import Channel
from sennit._overlap.optimizers import DeferredStep, snapshot
from sennit._overlap.slot import Delivery, Slot


class Verifier:
    def __init__(self, channel: Channel, steps: int) -> None:
        self._channel = channel
        self._steps = steps
        self._local: dict[Slot, Tensor] = {}
        self._weights: dict[Slot, Tensor] = {}
        self._checked_steps = self._checked_updates = 0
        self._failed = False
        atexit.register(self._conclude)  # for a script with fewer steps

    def on_gradient(self, slot: Slot, gradient: Tensor | None) -> None:
        """With this rank's own gradient, before it travels."""
        local = torch.zeros_like(slot.parameter) if gradient is None else gradient.detach() / self._channel.size
        self._local[slot] = torch.stack([local, local.abs()])

    def check_gradients(self, delivery: Delivery) -> None:
        """A collective. It waits for the gradients, but leaves them pending."""
        delivery.wait_for(delivery.slots)
        norms = delivery.norms()
        for slot in delivery.slots:
            both = self._local.pop(slot)
            precision = torch.finfo(both.dtype)
            if may_round := self._channel.wire.may_round(both):
                both = both.double()  # which the wire leaves exact
            dist.all_reduce(both, group=self._channel.group)
            tolerance = 2 * self._channel.size * precision.eps * (both[1] + precision.tiny)
            if may_round:
                tolerance += wire.RELATIVE_ERROR * both[1] + wire.ABSOLUTE_ERROR * self._channel.size
            self._check("gradient", slot, slot.average, both[0], tolerance)
            if norms is not None:
                norm, margin = (torch.linalg.vector_norm(each, dtype=torch.float64) for each in (both[0], tolerance))
                self._check("gradient's norm", slot, norms[slot.index], norm, margin + 1e-9 * norm)
        self._checked_steps += 1

    def on_deferral(self, step: DeferredStep, slots: list[Slot]) -> None:
        """Steps copies at once, as the script's call would have."""

        def step_copies() -> None:
            copies: dict[int, list[Tensor]] = defaultdict(list)
            state: dict[Tensor, dict[str, object]] = defaultdict(dict)
            for slot in slots:
                copy = self._weights[slot] = slot.parameter.detach().clone()
                copy.grad = slot.average.clone()
                for factor in slot.factors:
                    copy.grad.mul_(factor)
                entries = step.attributes["state"].get(slot.parameter, {})
                state[copy] = {name: snapshot(value) for name, value in entries.items()}
                copies[step.group_of[slot]].append(copy)
            step.run(copies, state)

        guards.run_apart(step_copies)

    def check_update(self, slots: list[Slot]) -> None:
        for slot in slots:
            if (expected := self._weights.pop(slot, None)) is not None:
                margin = 4 * torch.finfo(expected.dtype).eps * expected.abs()
                self._check("updated value", slot, slot.parameter, expected, margin)
                self._checked_updates += 1

    def is_over(self) -> bool:
        if self._checked_steps < self._steps:
            return False
        self._conclude()
        return True

    def _conclude(self) -> None:
        atexit.unregister(self._conclude)
        if self._channel.rank == 0 and self._checked_steps and not self._failed:
            caveat = ", within the error bound of SENNIT_WIRE" if self._channel.wire.is_on else ""
            _settings.log(
                "warn",
                f"--verify passed: the gradients of {self._checked_steps} steps and {self._checked_updates} deferred "
                f"updates equal plain DDP's{caveat}",
            )

    def _check(self, what: str, slot: Slot, found: Tensor, expected: Tensor, tolerance: Tensor) -> None:
        error = (found - expected).abs()
        if not ((error <= tolerance) | ~(expected.isfinite() | found.isfinite())).all():
            self._failed = True
            raise RuntimeError(
                f"sennit --verify: at step {slot.journal.steps}, the {what} of {slot.name!r} differs from plain DDP's "
                f"by up to {error.max().item():.3g}. Run with --no-overlap, and report this"
            )
