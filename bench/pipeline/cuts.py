"""Every way to cut the layers, and how fast each could be at best. The planner has no part in this."""

import functools
import itertools
from collections.abc import Sequence

Cut = tuple[int, ...]  # stage k has the layers from cut[k] to before cut[k + 1]


def even(layers: int, stages: int) -> Cut:
    return tuple(layers * stage // stages for stage in range(stages + 1))


def every(layers: int, stages: int) -> list[Cut]:
    return [(0, *inner, layers) for inner in itertools.combinations(range(1, layers), stages - 1)]


def describe(cut: Cut) -> str:
    return "+".join(str(end - begin) for begin, end in itertools.pairwise(cut))


def least_step(forwards: Sequence[float], cut: Cut, microbatches: int) -> float:
    """Under 1F1B, if the layers' waits took all the time. Backward waits twice as long as forward."""
    times = [sum(forwards[begin:end]) for begin, end in itertools.pairwise(cut)]
    stages = len(times)

    @functools.cache
    def forward_end(stage: int, microbatch: int) -> float:
        if stage < 0 or microbatch < 0:
            return 0
        ahead = stages - stage
        free = backward_end(stage, microbatch - ahead) if microbatch >= ahead else forward_end(stage, microbatch - 1)
        return max(free, forward_end(stage - 1, microbatch)) + times[stage]

    @functools.cache
    def backward_end(stage: int, microbatch: int) -> float:
        if stage == stages or microbatch < 0:
            return 0
        last_forward = forward_end(stage, min(microbatch + stages - stage, microbatches) - 1)
        return (
            max(last_forward, backward_end(stage, microbatch - 1), backward_end(stage + 1, microbatch))
            + 2 * times[stage]
        )

    return backward_end(0, microbatches - 1)
