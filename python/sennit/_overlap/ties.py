"""Keeps the replicas equal when ranks differ in which gradients they have waited for.

A pending gradient's norm comes from the control message, and may differ in its last bit from one computed from the
elements. If one rank alone had looked at a gradient, it would clip by another factor and its weights would drift away.
So until its step, a gradient that has been filled stays tied to the message's norm.
"""

from dataclasses import dataclass

import torch

from sennit._overlap.slot import Delivery, Slot


@dataclass(eq=False, slots=True)
class Tie:
    gradient: torch.Tensor
    slot: Slot
    delivery: Delivery
    factors: list[torch.Tensor | float]  # that the gradient has been multiplied by

    def norm(self, agreed: torch.Tensor) -> torch.Tensor:
        """`agreed` if that is right to within rounding, as it is unless the script has changed the gradient."""
        own: torch.Tensor = torch.linalg.vector_norm(self.gradient, dtype=torch.float64)
        rounding = max(torch.finfo(self.gradient.dtype).eps, 1e-12)
        return torch.where((own - agreed).abs() <= rounding * own, agreed, own)


_ties: dict[int, Tie] = {}


def tie(slot: Slot, gradient: torch.Tensor, delivery: Delivery) -> None:
    """The gradient keeps its guarded class."""
    _ties[id(gradient)] = Tie(gradient, slot, delivery, slot.factors)


def tie_of(gradient: object) -> Tie | None:
    return _ties.get(id(gradient))


def untie(gradient: object) -> None:
    if tied := _ties.pop(id(gradient), None):
        tied.gradient.__class__ = torch.Tensor


def untie_all_of(delivery: Delivery, only_dropped: bool = False) -> None:
    for tied in list(_ties.values()):
        if tied.delivery is delivery and not (only_dropped and tied.slot.parameter.grad is tied.gradient):
            untie(tied.gradient)
