"""All-reduces that send fewer bytes than a ring can, on links so slow that only the bytes count."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from bench import parsers
from bench.case import Case, Run
from bench.figures import Verdict, at_size, speed_up
from bench.launch import Variables
from bench.race import Variant
from bench.results import Series
from bench.sizes import MIB

LINKS = ("--rate", "100mbit")
SIZE = 16 * MIB
RING, COLLNET, ENGINE = "--via ring", "--via collnet", "--via engine"
NARROW_WIRE = {"SENNIT_WIRE": "bf16"}


@dataclass(frozen=True)
class Setup:
    """Workers on a host each. The ring runs on as many, and without `settings`."""

    name: str
    title: str
    workers: int
    limit: float  # the ring's bytes on its busiest link, over this setup's
    target: float
    settings: Variables = field(default_factory=dict)


SETUPS = [Setup("wire", "16-bit wire", workers=4, limit=2, target=1.85, settings=NARROW_WIRE)]


def start(run: Run, setup: Setup, via: str, command: Sequence[str]) -> str:
    """Runs the command on every worker, and returns their output."""
    return run.launcher.hosts(setup.workers, LINKS, command, {**run.plugin, **({} if via == RING else setup.settings)})


def all_reduce_perf(run: Run, setup: Setup, via: str) -> Variant:
    def time(sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
        command = [str(run.build / "bin/all_reduce_perf"), *via.split(), "-b", str(SIZE), "-e", str(SIZE)]
        command += ["--iters", "2", "--warmup_iters", "0", "--average", "3"]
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
