"""Times the planner on 1,000 tensors of 1 KiB to 4 MiB, with communication about equal to compute."""

import itertools
import random
import sys
import time

from bench.training.ranks.turns import answer
from sennit._planner import Cost, Link, Tensor, plan

TENSORS = 1000


def time_plan(seed: int, preemptive: bool) -> float:
    generator = random.Random(seed)
    sizes = [4 * int(2 ** generator.uniform(8, 20)) for _ in range(TENSORS)]
    forward = [generator.uniform(0, 2 / 3 / TENSORS) for _ in sizes]
    ready = list(itertools.accumulate(2 * seconds for seconds in reversed(forward)))[::-1]
    tensors = [Tensor(*fields, 0) for fields in zip(sizes, ready, forward, strict=True)]
    half, whole = Cost(1e-4, 0.5 / sum(sizes)), Cost(2e-4, 1 / sum(sizes))
    start = time.monotonic()
    plan(tensors, Link(half, half, whole, preemptive), granule=8)
    return time.monotonic() - start


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        answer(preemptive=time_plan(seed, True), in_order=time_plan(seed, False))
