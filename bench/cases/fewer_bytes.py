"""All-reduces that send fewer bytes than a ring can, on links so slow that only the bytes count."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from bench import parsers
from bench.case import Case, Run
from bench.figures import Verdict, at_size, speed_up
from bench.launch import ROOT, Variables
from bench.race import Variant
from bench.results import Series
from bench.sizes import MIB

LINKS = ("--rate", "100mbit")
SIZE = 16 * MIB
RING, COLLNET, ENGINE = "--via ring", "--via collnet", "--via engine"
NARROW_WIRE = {"SENNIT_WIRE": "bf16"}


@dataclass(frozen=True)
class Setup:
    """Workers on a host each. The ring runs on as many, and without `settings` or servers."""

    name: str
    title: str
    workers: int
    limit: float  # the ring's bytes on its busiest link, over this setup's
    target: float
    settings: Variables = field(default_factory=dict)
    servers: int = 0  # on further hosts


SETUPS = [
    Setup("servers4", "4 reduction servers", workers=4, limit=1.5, target=1.4, servers=4),
    Setup("servers8", "8 reduction servers", workers=8, limit=1.75, target=1.6, servers=8),
    Setup("servers2", "2 reduction servers", workers=4, limit=1.25, target=1.15, servers=2),
    Setup("wire", "16-bit wire", workers=4, limit=2, target=1.85, settings=NARROW_WIRE),
    Setup(
        "servers-wire", "8 servers and the 16-bit wire", workers=8, limit=3.5, target=3, settings=NARROW_WIRE, servers=8
    ),
]


def start(run: Run, setup: Setup, via: str, command: Sequence[str]) -> str:
    """Runs the command on every worker, and returns their output."""
    if via == RING:
        return run.launcher.hosts(setup.workers, LINKS, command, run.plugin)
    if setup.servers:
        command = [str(ROOT / "tests/rig/with-servers"), str(setup.servers), *command]
    path = {"PATH": f"{run.build / 'bin'}:{os.environ['PATH']}"}
    return run.launcher.hosts(setup.workers + setup.servers, LINKS, command, {**run.plugin, **setup.settings, **path})


def all_reduce_perf(run: Run, setup: Setup, via: str) -> Variant:
    def time(sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
        command = [str(run.build / "bin/all_reduce_perf"), *via.split(), "-b", str(SIZE), "-e", str(SIZE)]
        command += ["--iters", "1", "--warmup_iters", "0", "--average", "3"]
        return parsers.perf(start(run, setup, via, command), sizes)

    return Variant("", time)


def measure(setup: Setup, run: Run) -> list[Series]:
    return run.race({via: [all_reduce_perf(run, setup, via)] for via in (COLLNET, ENGINE, RING)}, [SIZE])


def judge(setup: Setup, series: Sequence[Series]) -> list[Verdict]:
    return [
        Verdict(
            f"`{via}` over `{RING}`; the limit is {setup.limit:g}x",
            at_size(series, speed_up(via, RING), SIZE),
            ">=",
            setup.target,
        )
        for via in (COLLNET, ENGINE)
    ]


CASES = [
    Case(
        setup.name,
        f"{setup.title}, {setup.workers} workers at 100 Mbit/s",
        "µs",
        partial(measure, setup),
        partial(judge, setup),
    )
    for setup in SETUPS
]
