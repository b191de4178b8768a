"""The layer's record of one parameter."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch.nn import Parameter

from sennit._overlap.channel import Channel
from sennit._overlap.journal import Journal


class Delivery(Protocol):
    """The averaged gradients of one backward pass, on their way."""

    channel: Channel
    slots: "list[Slot]"
    carries_norms: bool

    def has_arrived(self, slot: "Slot") -> bool: ...
    def wait_for(self, slots: "list[Slot]") -> None: ...
    def wait_for_all(self) -> None: ...
    def norms(self) -> torch.Tensor | None:
        """The float64 norm of each slot's averaged gradient, if the plan carries them and every rank can use them."""


class Update(Protocol):
    """One call of an optimizer's step(), kept for later."""

    def apply(self, slots: "list[Slot]") -> None: ...


@dataclass(eq=False, slots=True)
class Slot:
    index: int
    name: str
    parameter: Parameter
    journal: Journal
    # Why its update is never deferred.
    hazard: str | None = None

    # Its place in the layout, with the parameter's shape and strides.
    average: torch.Tensor = field(init=False)
    bundle: int = field(init=False)
    # With gradient_as_bucket_view: the same memory, as the script sees it.
    shared_gradient: torch.Tensor | None = None
    # The script held that tensor when the plan changed, so it has stayed behind, and is filled by a copy.
    stayed_behind: bool = False

    # What is owed, in this order: wait, multiply, update, then fill or zero the script's gradient.
    delivery: Delivery | None = None
    factors: list[torch.Tensor | float] = field(default_factory=list)
    update: Update | None = None
    gradient: torch.Tensor | None = None
    zeroed: bool = False

    def is_average(self, gradient: torch.Tensor) -> bool:
        return gradient is self.shared_gradient and not self.stayed_behind
