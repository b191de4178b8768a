"""Measures what each operation of a channel costs. All ranks take part, and get the same figures."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist

from sennit._overlap.channel import Channel
from sennit._overlap.layout import granule
from sennit._overlap.wire import LEAST_NARROWED_BYTES
from sennit._planner import Cost, Link

FIRST_BYTES = 64 << 10
# Sizes grow until the bytes take this long, which is well past the burst that a shaped link lets through.
LONG_ENOUGH = 0.04
# Within these, they stop at an eighth of the gradients, so that the probe adds little to the peak of memory.
MOST_BYTES = (4 << 20, 16 << 20)
# The counts of tiny operations that are launched together. The first that takes twice as long as one alone is enough.
TRAINS = (5, 20, 80)
# In training, an operation is also polled and waited for, and its parameters are updated by a call of their own. With
# 500 small tensors, all that measured three to four times its launch.
HOST_TIME_IN_LAUNCHES = 3
# From here, the megabytes that sockets and switches hold take several milliseconds to leave.
SLOW_PER_BYTE = 4e-9
# The least that net/link/pacer.h lets a rank have in flight to each peer.
LEAST_WINDOW = 64 << 10

Launch = Callable[[torch.Tensor], dist.Work]


class Timing(NamedTuple):
    seconds: float
    launching: float  # of this thread's CPU time


# Takes a count of operations, and the bytes of each.
Timer = Callable[[int, int], Timing]


def _timer(channel: Channel, launch: Launch) -> Timer:
    def time_operations(count: int, size: int) -> Timing:
        """The better of two tries, each averaged over the ranks: one that starts early waits as much longer as
        another is spared."""
        blocks = [torch.zeros(size // 4, dtype=channel.wire.probe_type, device=channel.device) for _ in range(count)]
        tries = []
        for _ in range(2):
            channel.all_reduce(torch.zeros(1, device=channel.device)).wait()
            channel.synchronize()
            start, busy = time.monotonic(), time.thread_time()
            works = [launch(block) for block in blocks]
            launching = time.thread_time() - busy
            for work in works:
                work.wait()
            channel.synchronize()
            tries.append([time.monotonic() - start, launching])
        totals = torch.tensor(tries, dtype=torch.float64, device=channel.device)
        dist.all_reduce(totals, group=channel.group)
        return Timing(*(min(both) / channel.size for both in zip(*totals.tolist(), strict=True)))

    return time_operations


def fit(timer: Timer, unit: int, most_bytes: int, long_enough: float, first: int = FIRST_BYTES) -> tuple[Cost, float]:
    """Also returns the time that the host needs to launch one operation.

    Operations in flight together share the link's delay. So the start cost is what one more of them adds, and the rest
    of a lone one's time is latency. Where they run one at a time, all of it is start cost.
    """
    alone = timer(1, unit).seconds
    for count in TRAINS:
        train = timer(count, unit)
        if train.seconds > 2 * alone:
            break
    launching = train.launching / count
    start = min(max((train.seconds - alone) / (count - 1), launching), train.seconds / count)
    latency = max(alone - start, 0.0)

    size = -(-first // unit) * unit
    points: list[tuple[int, float]] = []
    while len(points) < 2 or (points[-1][1] < long_enough and points[-1][0] * 3 < most_bytes):
        seconds = timer(1, size).seconds
        points.append((size, max(seconds - alone, seconds / 1000)))
        size *= 4
    (small, quick), (large, slow) = points[-2:]
    # The slope leaves out bursts. Noise could make it anything, so it stays near the plain ratio.
    per_byte = min(max((slow - quick) / (large - small), slow / large / 2), slow / large * 1.5)
    return Cost(start, per_byte, latency), launching


def probe(channel: Channel, gradient_bytes: int) -> Link:
    most = min(max(gradient_bytes // 8, MOST_BYTES[0]), MOST_BYTES[1])

    def cost_of(launch: Launch, long_enough: float, first: int = FIRST_BYTES) -> tuple[Cost, float]:
        cost, launching = fit(_timer(channel, launch), granule(channel), most, long_enough, first)
        return (
            cost,
            HOST_TIME_IN_LAUNCHES * launching if channel.device.type == "cpu" else 0.0,
        )  # a GPU computes on meanwhile

    if channel.preemptive:
        whole, host = cost_of(lambda block: channel.all_gather(channel.reduce_scatter(block, -1)[1], -1), LONG_ENOUGH)
        half = Cost(whole.start / 2, whole.per_byte / 2, whole.latency / 2)
        served = None
        if channel.has_servers:
            served, _ = cost_of(lambda block: channel.all_reduce(block, -1), LONG_ENOUGH, LEAST_NARROWED_BYTES)
        return Link(half, half, served, preemptive=True, host=host / 2)
    # Over NCCL only large all-reduces are narrowed or served, and the plan should know what they save.
    saves = channel.splits and (channel.wire.narrows_most or channel.has_servers)
    first = LEAST_NARROWED_BYTES if saves else FIRST_BYTES
    whole, host = cost_of(channel.all_reduce, LONG_ENOUGH, first)
    if not channel.splits:
        return Link(None, None, whole, preemptive=False, host=host)
    reduce_scatter, _ = cost_of(lambda block: channel.reduce_scatter(block, 0)[0], LONG_ENOUGH / 2)
    all_gather, _ = cost_of(lambda block: channel.all_gather(block, 0), LONG_ENOUGH / 2)
    return Link(reduce_scatter, all_gather, whole, preemptive=False, host=host)


def gains_from_pacing(link: Link, ranks: int) -> bool:
    """No priority passes what is already queued below the engine. Pacing keeps that little, and costs no throughput
    if even the least windows outlast a round trip."""
    if not link.preemptive or link.reduce_scatter is None:
        return False
    per_byte, round_trip = 2 * link.reduce_scatter.per_byte, 2 * link.reduce_scatter.latency
    return per_byte >= SLOW_PER_BYTE and per_byte * LEAST_WINDOW * ranks / 2 >= round_trip
