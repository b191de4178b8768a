"""Sixteen equal layers, of which the first eight are frozen in mid-run."""

from torch import nn
from torch.distributed.pipelining import Schedule1F1B

from bench.pipeline import cuts
from bench.pipeline.names import FRESH, ONE_F_ONE_B, SENNIT, STAGES, STEPS_AFTER_FREEZING, TIMED_AFTER_FREEZING
from bench.pipeline.ranks import contenders, layers
from bench.results import Series

LAYERS, FORWARD = 16, 4e-3
MOST_ROUNDS = 3  # each needs a run of its own


def freeze(model: nn.Sequential) -> nn.Sequential:
    model[: LAYERS // 2].requires_grad_(False)
    return model


def model() -> nn.Sequential:
    return layers.model_of([FORWARD] * LAYERS)


def frozen_in_mid_run() -> tuple[float, str]:
    """The time of the last steps, and after how many steps the last plan came."""
    trained = model()
    ours = contenders.Ours(trained)
    ours.time(contenders.SETTLING_STEPS)
    freeze(trained)
    times, plans = [], []
    for _ in range(STEPS_AFTER_FREEZING):
        times.append(ours.time())
        plans.append(ours.plan())
    typical = sorted(times[-TIMED_AFTER_FREEZING:])[TIMED_AFTER_FREEZING // 2]
    return typical, f"{plans[-1]} from step {plans.index(plans[-1]) + 1}"


def main() -> None:
    groups, rounds = contenders.join()
    fresh = contenders.Ours(freeze(model()))
    fresh.time(STEPS_AFTER_FREEZING)
    cut = cuts.even(LAYERS, STAGES)
    stale = contenders.on_the_better_backend(
        lambda group: contenders.theirs(freeze(model()), Schedule1F1B, cut, group), groups
    )
    series = [Series(name, 0) for name in (SENNIT, FRESH, ONE_F_ONE_B)]
    notes = []
    for _ in range(min(rounds, MOST_ROUNDS)):
        typical, note = frozen_in_mid_run()
        notes.append(note)
        for one, sample in zip(series, (typical, fresh.time(TIMED_AFTER_FREEZING), stale.time(3)), strict=True):
            one.samples.append(sample)
    for one, note in zip(series, ("; ".join(dict.fromkeys(notes)), fresh.plan(), stale.note), strict=True):
        one.note = note
    contenders.require_same_losses({FRESH: fresh, ONE_F_ONE_B: stale})
    contenders.finish(series)


if __name__ == "__main__":
    main()
