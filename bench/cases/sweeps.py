"""Float sums of every size on one host, against Open MPI and Gloo."""

import os
from collections.abc import Sequence
from functools import partial

from bench.case import Case, Run, never_below
from bench.contenders import LocalRanks
from bench.figures import Verdict, geometric_mean, speed_up
from bench.results import Series
from bench.sizes import KIB, MIB

SENNIT, OPEN_MPI, GLOO, COPY = "sennit", "Open MPI", "Gloo", "socket copy"
OVER_OPEN_MPI = speed_up(SENNIT, OPEN_MPI)
OVER_PEERS = speed_up(SENNIT, OPEN_MPI, GLOO)
OVER_GLOO = speed_up(SENNIT, GLOO)
OVER_COPY = speed_up(SENNIT, COPY)


def measure(count: int, transport: str, run: Run) -> list[Series]:
    ranks = LocalRanks(run, count, transport)
    contenders = {SENNIT: ranks.sennit(), OPEN_MPI: ranks.open_mpi()}
    if transport == "tcp":
        contenders[GLOO] = ranks.gloo()
        if count == 2:
            contenders[COPY] = ranks.socket_copy()
    return run.race(contenders, run.sizes)


def measure_on_one_core(run: Run) -> list[Series]:
    """Where a rank that spins keeps the one that it waits for from running."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        ranks = LocalRanks(run, 4, "tcp")
        return run.race({SENNIT: ranks.sennit(), GLOO: ranks.gloo()}, [8, 2 * KIB])
    finally:
        os.sched_setaffinity(0, cpus)


def judge_shared_memory(series: Sequence[Series]) -> list[Verdict]:
    return [
        Verdict("over Open MPI, geometric mean", geometric_mean(series, OVER_OPEN_MPI), ">=", 1.5),
        never_below(2, "over Open MPI from 1 MiB", series, OVER_OPEN_MPI, MIB),
        never_below(0.95, "over Open MPI", series, OVER_OPEN_MPI),
    ]


def judge_tcp(mean: float, series: Sequence[Series]) -> list[Verdict]:
    return [
        Verdict("over the faster peer, geometric mean", geometric_mean(series, OVER_PEERS), ">=", mean),
        never_below(0.95, "over the faster peer", series, OVER_PEERS),
    ]


def judge_tcp_pair(series: Sequence[Series]) -> list[Verdict]:
    return [*judge_tcp(1.2, series), never_below(0.9, "over the socket copy from 16 MiB", series, OVER_COPY, 16 * MIB)]


sweep = partial(Case, unit="µs", sweeps=True)
CASES = [
    sweep(
        name="shm2",
        title="2 ranks, shared memory",
        measure=partial(measure, 2, "shm"),
        judge=judge_shared_memory,
        ratios={"over Open MPI": OVER_OPEN_MPI},
    ),
    sweep(
        name="tcp2",
        title="2 ranks, TCP",
        measure=partial(measure, 2, "tcp"),
        judge=judge_tcp_pair,
        ratios={"over the faster peer": OVER_PEERS, "over the copy": OVER_COPY},
    ),
    sweep(
        name="tcp4",
        title="4 ranks, TCP",
        measure=partial(measure, 4, "tcp"),
        judge=partial(judge_tcp, 1.5),
        ratios={"over the faster peer": OVER_PEERS},
    ),
    Case(
        name="one-core",
        title="4 ranks on one core, TCP",
        unit="µs",
        measure=measure_on_one_core,
        judge=lambda series: [never_below(0.95, "over Gloo", series, OVER_GLOO)],
        ratios={"over Gloo": OVER_GLOO},
    ),
]
