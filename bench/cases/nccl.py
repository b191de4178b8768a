"""Real NCCL under nccl-on-cpu: its own Socket transport against sennit's net, alone and with CollNet."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bench import parsers
from bench.case import Case, Run, never_below
from bench.figures import Verdict, at_size, geometric_mean, speed_up
from bench.launch import SCRATCH, Variables
from bench.race import Variant
from bench.results import Series, SkippedError
from bench.sizes import KIB, MIB

NET, COLLNET, SOCKET = "sennit's net", "sennit with CollNet", "NCCL's Socket"
NET_OVER_SOCKET, COLLNET_OVER_SOCKET = speed_up(NET, SOCKET), speed_up(COLLNET, SOCKET)
OWN_SOCKET = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"}
DELAYED_SIZE = 64 * KIB
COLLNET_FROM = 2 * KIB
# For its first milliseconds a run's threads share a core by chance, which halves the time of a small operation.
WARM_UP = ["4"] * 400

Start = Callable[[Variables, Sequence[int], bool], dict[int, parsers.Timing]]


def rig(run: Run) -> str:
    program = run.build / "nccl-on-cpu/nccl-on-cpu"
    if not program.exists():
        raise SkippedError("nccl-on-cpu is not built; NCCL_ON_CPU tells `make bench` where its source is")
    return str(program)


def repeats(size: int, rough: bool) -> int:
    """The rig takes one --iters for all sizes and is slow to start, so a small size is asked for many times."""
    return max(1, min(8 * MIB // size, 24) // (3 if rough else 1))


def on_loopback(
    run: Run, ranks: int, variables: Variables, sizes: Sequence[int], rough: bool
) -> dict[int, parsers.Timing]:
    words = [str(size) for size in sizes for _ in range(repeats(size, rough))]
    command = [rig(run), "--ranks", str(ranks), "--iters", "1" if rough else "3", *WARM_UP, *words]
    return parsers.nccl_on_cpu(run.launcher.alone(command, variables), sizes)


def on_delayed_hosts(run: Run, variables: Variables, sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
    command = [rig(run), "--id-file", f"{SCRATCH}/id", "--iters", "15", *map(str, sizes)]
    return parsers.nccl_on_cpu(run.launcher.hosts(8, ("--delay", "2"), command, variables), sizes)


def with_sennit(run: Run, start: Start, collnet: bool) -> list[Variant]:
    variables = {"NCCL_NET": "sennit", "NCCL_COLLNET_ENABLE": str(int(collnet)), "SENNIT_TRANSPORT": "tcp"}
    return [Variant("", partial(start, {**variables, **run.plugin}))]


def with_socket(start: Start) -> list[Variant]:
    variants = [Variant("default", partial(start, OWN_SOCKET))]
    for threads, sockets in ((1, 1), (1, 4), (2, 2)):
        helpers = {"NCCL_SOCKET_NTHREADS": str(threads), "NCCL_NSOCKS_PERTHREAD": str(sockets)}
        variants.append(Variant(f"{threads} threads of {sockets} sockets", partial(start, OWN_SOCKET | helpers)))
    return variants


def measure_sweep(ranks: int, run: Run) -> list[Series]:
    start = partial(on_loopback, run, ranks)
    contenders = {
        NET: with_sennit(run, start, collnet=False),
        COLLNET: with_sennit(run, start, collnet=True),
        SOCKET: with_socket(start),
    }
    return run.race(contenders, run.sizes)


def measure_delayed(run: Run) -> list[Series]:
    start = partial(on_delayed_hosts, run)
    own_choice = [Variant("", partial(start, OWN_SOCKET))]
    return run.race({COLLNET: with_sennit(run, start, collnet=True), SOCKET: own_choice}, [DELAYED_SIZE])


def fallback(series: Sequence[Series]) -> str:
    """NCCL drops CollNet in silence, and only the algorithm shows it."""
    ran = ["collnet" in one.note.lower() for one in series if one.name == COLLNET and one.size >= COLLNET_FROM]
    return "" if ran and all(ran) else "CollNet did not run where the tuner asks for it"


def judge_pair(series: Sequence[Series]) -> list[Verdict]:
    return [
        never_below(0.95, "the net alone over Socket", series, NET_OVER_SOCKET),
        replace(never_below(0.95, "with CollNet over Socket", series, COLLNET_OVER_SOCKET), fault=fallback(series)),
    ]


def judge_four(series: Sequence[Series]) -> list[Verdict]:
    mean = geometric_mean(series, COLLNET_OVER_SOCKET)
    what = "with CollNet over Socket, geometric mean"
    return [*judge_pair(series), Verdict(what, mean, ">=", 1.3, fault=fallback(series))]


def judge_delayed(series: Sequence[Series]) -> list[Verdict]:
    gain = at_size(series, COLLNET_OVER_SOCKET, DELAYED_SIZE)
    return [Verdict("CollNet over NCCL's own choice", gain, ">=", 2, fault=fallback(series))]


RATIOS = {"net over Socket": NET_OVER_SOCKET, "CollNet over Socket": COLLNET_OVER_SOCKET}
CASES = [
    Case("nccl2", "NCCL, 2 ranks, TCP", "µs", partial(measure_sweep, 2), judge_pair, RATIOS, sweeps=True),
    Case("nccl4", "NCCL, 4 ranks, TCP", "µs", partial(measure_sweep, 4), judge_four, RATIOS, sweeps=True),
    Case("delay8", "NCCL, 8 hosts, 2 ms per link", "µs", measure_delayed, judge_delayed),
]
