"""What two unequal TCP rails carry together, and how long traffic pauses when a rail is cut."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from bench import parsers, report
from bench.case import Case, Run, never_below
from bench.cases import link
from bench.cuts.start import Plan, run_cuts
from bench.figures import Figure, Values, Verdict, figure, speed_up
from bench.launch import SCRATCH
from bench.race import Variant
from bench.results import Series, SkippedError
from bench.sizes import KIB, MIB

UNEQUAL, LOPSIDED = "1gbit,500mbit", "1gbit,100mbit"
LARGE, MID_SIZES = 32 * MIB, (128 * KIB, 512 * KIB, 2 * MIB, 8 * MIB)
BOTH, FAST = "both rails", "the fast rail alone"
COPIES = {"socket copy at 1 Gbit/s": "eth0", "socket copy at 500 Mbit/s": "eth1"}

CUTS_PER_ROUND = 20
PAUSE, UNUSED = "longest pause", "restored rail unused"
TRANSPORTS = {"TCP": 2, "verbs": 0}  # with the hosts of a Plan


def sweep(run: Run, rates: str, program: str, flags: Sequence[str], interfaces: str = "eth") -> Variant:
    def time(sizes: Sequence[int], _rough: bool) -> dict[int, parsers.Timing]:
        command = [run.program(program), *flags, "--batch-ms", "200", "--sizes", *map(str, sizes)]
        variables = {"NCCL_SOCKET_IFNAME": interfaces, **run.settings}
        return parsers.sweep(run.launcher.hosts(2, ["--nics", "2", "--rate", rates], command, variables), sizes)

    return Variant("", time)


def measure_sum(run: Run) -> list[Series]:
    contenders = {BOTH: [sweep(run, UNEQUAL, "sweep_sennit", [])]}
    for name, interface in COPIES.items():
        copy = ["--meeting", SCRATCH, "--interface", interface, "--batches", "1"]
        contenders[name] = [
            replace(sweep(run, UNEQUAL, "sweep_socket", [*copy, *flags]), label=label)
            for label, flags in (("", []), ("duplex", ["--duplex"]))
        ]
    # Between two hosts, an all-reduce sends and receives as much as the copy does.
    return [
        replace(one, samples=[link.bus_mbits(LARGE, us, 2) for us in one.samples])
        for one in run.race(contenders, [LARGE])
    ]


def judge_sum(series: Sequence[Series]) -> list[Verdict]:
    def share(rates: Values) -> float:
        return 100 * rates[BOTH, LARGE] / sum(rates[name, LARGE] for name in COPIES)

    return [Verdict("of the sum of what TCP carries on each", figure(series, share), ">=", 90, "%")]


def measure_lopsided(run: Run) -> list[Series]:
    choices = {BOTH: "eth", FAST: "eth0"}
    return run.race({name: [sweep(run, LOPSIDED, "sweep_sennit", [], one)] for name, one in choices.items()}, MID_SIZES)


def judge_lopsided(series: Sequence[Series]) -> list[Verdict]:
    return [never_below(0.95, "over the fast rail alone", series, speed_up(BOTH, FAST))]


def measure_failover(run: Run) -> list[Series]:
    """A round is a job with a seed of its own, and its sample is its worst cut. A rig that cannot run is left out."""
    series, reasons = [], []
    for transport, hosts in TRANSPORTS.items():
        plans = [Plan(CUTS_PER_ROUND, seed, hosts) for seed in range(run.rounds)]
        try:
            rounds = [run_cuts(plan, run.build, run.launcher, run.settings) for plan in plans]
        except SkippedError as reason:
            reasons.append(str(reason))
            continue
        pauses, unused = [[cut.pause for cut in one] for one in rounds], [[cut.unused for cut in one] for one in rounds]
        for what, times in ((PAUSE, pauses), (UNUSED, unused)):
            pooled = [time for one in times for time in one]
            series.append(Series(f"{transport}, {what}", 0, [max(one) for one in times], pooled=pooled))
    if not series:
        raise SkippedError("; ".join(reasons))
    return series


def judge_failover(series: Sequence[Series]) -> list[Verdict]:
    def verdict(name: str) -> Verdict:
        one = next((one for one in series if one.name == name), None)
        if one is None:
            return Verdict(name, None, "<=", 2, " s")
        worst = Figure(max(one.samples), min(one.samples), max(one.samples))
        return Verdict(f"{name} in {len(one.pooled)} cuts", worst, "<=", 2, " s")

    return [verdict(f"{transport}, {PAUSE}") for transport in TRANSPORTS]


def describe_failover(series: Sequence[Series]) -> str:
    rows = [["", "Cuts", "Median", "Worst"]]
    for one in series:
        times = (statistics.median(one.pooled), max(one.pooled))
        rows.append([one.name, str(len(one.pooled)), *map(report.number, times)])
    return report.table(rows)


CASES = [
    Case("rails", "Rails of 1 Gbit/s and 500 Mbit/s", "Mbit/s of bus bandwidth", measure_sum, judge_sum),
    Case(
        "lopsided",
        "Rails of 1 Gbit/s and 100 Mbit/s",
        "µs",
        measure_lopsided,
        judge_lopsided,
        {"over the fast rail": speed_up(BOTH, FAST)},
    ),
    Case("failover", "A rail is cut", "seconds", measure_failover, judge_failover, describe=describe_failover),
]
