"""The planner's own time, from no limit down to one that it must refuse."""

import contextlib
import json
import random
import re
import sys
import time
from dataclasses import asdict

from bench.results import Series
from sennit._pipeline import planner

LAYERS, STAGES, MICROBATCHES = 200, 16, 64
MIB = 1 << 20
# The spread of the layers, and the bandwidth of swapping.
KINDS = {"Like layers": (0.02, 25e9), "Uneven layers": (0.9, 25e9), "Like layers, slow swaps": (0.02, 1e9)}


def problem_of(spread: float, swap_bandwidth: float, limit: int) -> planner.Problem:
    """Each figure of a layer varies by up to `spread` of itself."""
    dice = random.Random(0)

    def near(value: float) -> float:
        return value * dice.uniform(1 - spread, 1 + spread)

    layers = [
        planner.Layer(near(5e-3), near(1e-2), int(near(272 * MIB)), 16 * MIB, int(near(400 * MIB)), 16 * MIB)
        for _ in range(LAYERS)
    ]
    return planner.Problem(layers, [planner.Device(limit, 1, swap_bandwidth)] * STAGES, MICROBATCHES, 12e9)


def limits_for(spread: float, swap_bandwidth: float) -> dict[str, int]:
    most = max(
        stage.memory or 0 for stage in planner.plan(problem_of(spread, swap_bandwidth, planner.UNLIMITED)).stages
    )
    try:
        planner.plan(problem_of(spread, swap_bandwidth, 0))
    except ValueError as refusal:
        (least,) = map(int, re.findall(r"would do is (\d+)", str(refusal)))
    shares = {f"{share}% of the way from the least limit": least + (most - least) * share // 100 for share in (50, 2)}
    return {"no limit": planner.UNLIMITED, **shares, "the least limit": least, "a refusal": least - 1}


def time_to_plan(problem: planner.Problem) -> float:
    start = time.process_time()
    with contextlib.suppress(ValueError):
        planner.plan(problem)
    return 1e3 * (time.process_time() - start)


def main() -> None:
    series = [
        Series(f"{kind}, {name}", 0, [time_to_plan(problem_of(*figures, limit)) for _ in range(int(sys.argv[1]))])
        for kind, figures in KINDS.items()
        for name, limit in limits_for(*figures).items()
    ]
    print(json.dumps([asdict(one) for one in series]))


if __name__ == "__main__":
    main()
