"""Sixteen layers, the last five times as slow as the quickest."""

import functools
import math

from torch.distributed.pipelining import Schedule1F1B

from bench.pipeline import cuts
from bench.pipeline.names import BEST_CUT, MICROBATCHES, SENNIT, STAGES
from bench.pipeline.ranks import contenders, layers
from bench.pipeline.ranks.contenders import Contender, Groups

FORWARDS = [1.5e-3 * each for each in (3, 2, 2, 3, 2, 3, 4, 3, 4, 5, 4, 6, 8, 7, 9, 10)]
model = functools.partial(layers.model_of, FORWARDS)


def at_the_best_cut(groups: Groups) -> Contender:
    """Runs every cut but those whose waits alone take longer than the best step so far."""
    bounds = sorted((cuts.least_step(FORWARDS, cut, MICROBATCHES), cut) for cut in cuts.every(len(FORWARDS), STAGES))
    times: dict[cuts.Cut, float] = {}
    for seconds, cut in bounds:
        if 1e3 * seconds < min(times.values(), default=math.inf):
            trial = contenders.theirs(model(), Schedule1F1B, cut, groups["sennit"])
            times[cut] = min(trial.time(), trial.time())
    best = min(times, key=times.__getitem__)
    found = contenders.on_the_better_backend(
        lambda group: contenders.theirs(model(), Schedule1F1B, best, group), groups
    )
    found.note += f"; {len(times)} of {len(bounds)} cuts had to be run"
    return found


def main() -> None:
    groups, rounds = contenders.join()
    ours = contenders.Ours(model())
    ours.time(contenders.SETTLING_STEPS)
    everyone = {SENNIT: ours, **contenders.with_even_cuts(model, groups), BEST_CUT: at_the_best_cut(groups)}
    contenders.finish(contenders.race(everyone, rounds, steps=2))


if __name__ == "__main__":
    main()
