"""The moments of one training step, and the times that follow from them."""

import bisect
from dataclasses import dataclass, field

import torch

from sennit._overlap import clock
from sennit._overlap.clock import Moment


def between(start: Moment, end: Moment) -> float:
    """Waits for a GPU to get to both."""
    for moment in (start, end):
        if not isinstance(moment, float):
            moment.synchronize()
    return max(clock.between(start, end), 0.0)


@dataclass(frozen=True)
class Times:
    """In seconds. The five parts follow each other, and leave out only the wait for other ranks' gradients."""

    forward: float  # up to the last backward, so with all earlier passes of a step that accumulates
    backward: float
    before_update: float
    update: float
    after_update: float
    used: dict[int, float]  # by the parameter's id, from the start of forward
    ready: dict[int, float]  # likewise, from the start of backward


@dataclass
class Step:
    """From a forward that follows an update to the next such. Autograd's nodes are numbered from the step's first."""

    start: Moment
    first_node: int
    # Where the first forward entered or left a module: the number of the next node, and the moment.
    marks: list[tuple[int, Moment]] = field(default_factory=list)
    forward_end: Moment | None = None  # of a forward whose backward has not begun
    backward_start: Moment | None = None
    ready: dict[int, Moment] = field(default_factory=dict)
    backward_return: Moment | None = None
    updates: list[tuple[Moment, Moment]] = field(default_factory=list)
    optimizers: list[torch.optim.Optimizer] = field(default_factory=list)
    needs_norms: bool = False
    sums: int = 0  # backward passes in which DDP summed the gradients

    def times(self, end: Moment, first_nodes: dict[int, int]) -> Times:
        """`first_nodes` has the node that first takes each parameter."""
        assert self.backward_start is not None and self.backward_return is not None
        returned = self.backward_return
        ready = {key: between(self.backward_start, moment) for key, moment in self.ready.items()}
        backward, rest = max(ready.values()), between(returned, end)
        # A closure runs forward and backward inside step().
        updates = [(between(returned, began), between(returned, ended)) for began, ended in self.updates]
        before_update = updates[0][0] if updates else rest
        update = sum(ended - began for began, ended in updates)

        marks = [(node, between(self.start, moment)) for node, moment in self.marks]
        # The graph hides what runs under a reentrant checkpoint. There, forward is taken to mirror backward.
        used = {key: marks[-1][1] * (1 - seconds / backward) if backward else 0.0 for key, seconds in ready.items()}
        used |= {key: _time_of(node, marks) for key, node in first_nodes.items()}
        forward = between(self.start, self.backward_start)
        return Times(forward, backward, before_update, update, max(rest - before_update - update, 0.0), used, ready)


def _time_of(node: int, marks: list[tuple[int, float]]) -> float:
    """Between two marks, all nodes are taken to be equally slow."""
    after = bisect.bisect_right(marks, node, key=lambda mark: mark[0])
    if after in (0, len(marks)):
        return marks[max(after - 1, 0)][1]
    (first, start), (last, end) = marks[after - 1 : after + 1]
    return start + (end - start) * (node - first) / (last - first)
