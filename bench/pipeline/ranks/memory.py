"""Twenty-four equal layers, under the least limit that an even cut can meet by recomputing them all."""

import functools
import sys

from bench.pipeline.names import HALF_BANDWIDTH, PEAK, SENNIT, STAGES
from bench.pipeline.ranks import contenders, layers
from bench.results import Series

LAYERS, FORWARD = 24, 8e-3
PER_STAGE = LAYERS // STAGES
model = functools.partial(layers.model_of, [FORWARD] * LAYERS)

# For each token, a Transformer layer saves 34 bytes per unit of width, and its forward takes 24 operations per square.
WIDTH, OPERATIONS_PER_SECOND, HOST_BYTES_PER_SECOND = 8192, 150e12, 25e9
SWAP_IN_FORWARDS = (34 * WIDTH / HOST_BYTES_PER_SECOND) / (24 * WIDTH**2 / OPERATIONS_PER_SECOND)
BANDWIDTH = layers.SAVED_BYTES / (SWAP_IN_FORWARDS * FORWARD)


def memory_when(modes: list[str]) -> list[int]:
    """Of each stage, with an even cut and these modes on each."""
    ours = contenders.Ours(layers.model_of([0] * LAYERS))
    ours.pipe.pin([modes] * STAGES)
    ours.time()
    return [stage.memory or 0 for stage in ours.pipe.plan.stages]


def main() -> None:
    groups, rounds = contenders.join()
    limit = max(memory_when(["recompute"] * PER_STAGE))
    # The last stage has one microbatch in flight, so there the even cut has room to keep a layer, and does.
    if min(memory_when(["recompute"] * (PER_STAGE - 1) + ["keep"])[:-1]) <= limit:
        sys.exit("the limit leaves the even cut room to keep a layer")
    ours = {
        SENNIT: contenders.Ours(model(), limit, BANDWIDTH),
        HALF_BANDWIDTH: contenders.Ours(model(), limit, BANDWIDTH / 2),
    }
    peaks = Series(PEAK, 0)

    def note_peak(name: str) -> None:
        if name == SENNIT:
            peaks.samples.append(contenders.slowest(ours[name].pipe.peak_memory) / limit)

    for each in ours.values():
        each.time(contenders.SETTLING_STEPS)
    everyone = {**ours, **contenders.with_even_cuts(model, groups, recomputed=range(LAYERS - 1))}
    contenders.finish([*contenders.race(everyone, rounds, 1, note_peak), peaks])


if __name__ == "__main__":
    main()
