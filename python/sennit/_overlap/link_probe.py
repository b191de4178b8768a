"""Measures what each operation of a channel costs. All ranks take part, and get the same figures."""

import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from sennit._overlap.channel import Channel
from sennit._overlap.layout import granule
from sennit._planner import Cost, Link

FIRST_BYTES = 64 << 10
MOST_BYTES = 16 << 20
# Sizes grow until an all-reduce takes this long, which is well past the burst that a shaped link lets through.
LONG_ENOUGH = 0.04
TINY_OPERATIONS = 8

Launch = Callable[[torch.Tensor], dist.Work]


def _seconds(channel: Channel, launch: Launch, blocks: list[torch.Tensor]) -> float:
    """The better of two tries, each as long as on its slowest rank."""
    times = []
    for _ in range(2):
        channel.all_reduce(torch.zeros(1, device=channel.device)).wait()
        channel.synchronize()
        start = time.monotonic()
        for work in [launch(block) for block in blocks]:
            work.wait()
        channel.synchronize()
        times.append(time.monotonic() - start)
    slowest = torch.tensor(times, dtype=torch.float64, device=channel.device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX, channel.group)
    return float(slowest.min())


def _cost(channel: Channel, launch: Launch, most_bytes: int, long_enough: float) -> Cost:
    def zeros(size: int) -> torch.Tensor:
        return torch.zeros(size // 4, dtype=torch.float32, device=channel.device)

    unit = granule(channel)
    tiny = [zeros(unit) for _ in range(TINY_OPERATIONS)]
    start = _seconds(channel, launch, tiny) / len(tiny)
    size = -(-FIRST_BYTES // unit) * unit
    points = [(0, start)]
    while len(points) < 3 or (points[-1][1] < long_enough and points[-1][0] * 3 < most_bytes):
        points.append((size, _seconds(channel, launch, [zeros(size)])))
        size *= 4
    (small, quick), (large, slow) = points[-2:]
    # The slope leaves out latency and bursts. Noise could make it anything, so it stays near the plain ratio.
    return Cost(start, min(max((slow - quick) / (large - small), slow / large / 2), slow / large * 1.5))


def probe(channel: Channel, gradient_bytes: int) -> Link:
    most = min(gradient_bytes // 8, MOST_BYTES)  # so that the probe adds little to the peak of memory
    if channel.preemptive:

        def held(block: torch.Tensor) -> dist.Work:
            return channel.all_gather(channel.reduce_scatter(block, -1)[1], -1)

        whole = _cost(channel, held, most, LONG_ENOUGH)
        half = Cost(whole.start / 2, whole.per_byte / 2)
        return Link(half, half, None, preemptive=True)
    whole = _cost(channel, channel.all_reduce, most, LONG_ENOUGH)
    if not channel.splits:
        return Link(None, None, whole, preemptive=False)
    reduce_scatter = _cost(channel, lambda block: channel.reduce_scatter(block, 0)[0], most, LONG_ENOUGH / 2)
    all_gather = _cost(channel, lambda block: channel.all_gather(block, 0), most, LONG_ENOUGH / 2)
    return Link(reduce_scatter, all_gather, whole, preemptive=False)
