"""Reads the training script's answers: its step times, and whether they may be counted."""

import math
from collections.abc import Sequence
from itertools import pairwise

from bench.results import FailedError
from bench.training.referee import Turn

WARM_UP = 4
# After a pause the link is empty and no update is pending, which flatters the first step.
LEAD_IN = 1
# Of the distance that training has moved the weights. One update in twenty lost in one layer is above 0.01.
TOLERANCE = 1e-3


def schedule(rounds: int, steps: int) -> list[int]:
    """The steps to run in each turn, so that the last `steps` of each can be timed."""
    return [WARM_UP + steps, *[LEAD_IN + steps] * (rounds - 1)]


def step_times(turn: Turn, steps: int) -> list[float]:
    """Of the last steps, from one start of the loop to the next, on the rank that took longer over them."""
    return max(([end - start for start, end in pairwise(rank["starts"][-steps - 1 :])] for rank in turn), key=sum)


def check_weights(name: str, turns: Sequence[Turn], reference: Sequence[Turn]) -> None:
    """Compares every rank with the same rank of DDP, after every turn."""
    for number, (turn, expected) in enumerate(zip(turns, reference[: len(turns)], strict=True), 1):
        for rank, (ours, theirs) in enumerate(zip(turn, expected, strict=True)):
            moved = math.dist(theirs["initial"], theirs["weights"])
            apart = math.dist(ours["weights"], theirs["weights"])
            if not apart < TOLERANCE * moved:
                raise FailedError(
                    f"after turn {number}, the weights of {name} on rank {rank} are {apart:.3g} from DDP's, "
                    f"which have moved by {moved:.3g}"
                )


def check_overlap(name: str, turns: Sequence[Turn], plan: str, must_defer: bool) -> None:
    """Fails unless sennit carried the gradients, by the plan asked for, in every turn and on every rank."""
    for rank, answers in enumerate(zip(*turns, strict=True)):
        deferred = 0
        for report in (answer["report"] for answer in answers):
            faults = {
                "sennit was not the backend": not report["served"],
                "the overlap layer was not active": not report["active"],
                f"the plan was {report['plan']}": not report["plan"] or plan not in ("auto", report["plan"]),
                "no update was deferred": must_defer and report["deferred_updates"] <= deferred,
            }
            if found := [fault for fault, holds in faults.items() if holds]:
                raise FailedError(f"in {name} on rank {rank}, {' and '.join(found)}\n{report}")
            deferred = report["deferred_updates"]
