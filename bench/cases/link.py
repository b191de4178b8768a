"""How much of a 1 Gbit/s link a large all-reduce fills."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bench import parsers
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.launch import SCRATCH
from bench.race import Variant
from bench.results import Series
from bench.sizes import MIB

LINKS = ("--rate", "1gbit")
SIZE = 16 * MIB
ENGINE, COLLNET, TCP = "--via engine", "--via collnet", "socket copy"


def bus_mbits(size: float, us: float, hosts: int) -> float:
    """What each host sends, and receives, per second of an all-reduce."""
    return 2 * (hosts - 1) / hosts * size * 8 / us


def copy_mbits(us: float) -> float:
    return SIZE * 8 / us


def share_of_tcp(series: Sequence[Series], name: str) -> Figure:
    size = series[0].size
    return figure(series, lambda rates: 100 * rates[name, size] / rates[TCP, size])


def socket_copy(run: Run, hosts: int, choice: str = "") -> Variant:
    """Every host sends to the next and receives from the one before, all at once."""

    def time(sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
        command = [run.program("sweep_socket"), "--meeting", SCRATCH, "--interface", "eth0", *choice.split()]
        command += ["--batches", "1", "--batch-ms", "500", "--sizes", *map(str, sizes)]
        return parsers.sweep(run.launcher.hosts(hosts, LINKS, command, {}), sizes)

    return Variant(choice.replace("--", ""), time)


def all_reduce_perf(run: Run, hosts: int, via: str) -> Variant:
    def time(sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
        command = [str(run.build / "bin/all_reduce_perf"), *via.split(), "-b", str(SIZE), "-e", str(SIZE)]
        command += ["--iters", "4", "--warmup_iters", "0", "--average", "3"]
        return parsers.perf(run.launcher.hosts(hosts, LINKS, command, run.plugin), sizes)

    return Variant("", time)


def measure(hosts: int, run: Run) -> list[Series]:
    contenders = {via: [all_reduce_perf(run, hosts, via)] for via in (ENGINE, COLLNET)}
    contenders[TCP] = [socket_copy(run, hosts, choice) for choice in (["", "--duplex"] if hosts == 2 else [""])]
    return [
        replace(one, samples=[copy_mbits(us) if one.name == TCP else bus_mbits(SIZE, us, hosts) for us in one.samples])
        for one in run.race(contenders, [SIZE])
    ]


def judge(series: Sequence[Series]) -> list[Verdict]:
    return [
        Verdict(f"`{via}`, of what TCP carries", share_of_tcp(series, via), ">=", target, "%")
        for via, target in ((ENGINE, 95), (COLLNET, 90))
    ]


CASES = [
    Case(f"link{hosts}", f"{hosts} hosts at 1 Gbit/s", "Mbit/s of bus bandwidth", partial(measure, hosts), judge)
    for hosts in (2, 4)
]
