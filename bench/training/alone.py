"""The backend's all-reduce and the planner, each without any training."""

from collections.abc import Sequence

from bench import parsers, report
from bench.case import Case, Run, never_below
from bench.figures import Verdict, at_size, sizes_of, speed_up
from bench.results import Series
from bench.training import contest
from bench.training.referee import Entrant

SENNIT, GLOO = "sennit", "Gloo"
OVER_GLOO = speed_up(SENNIT, GLOO)
BATCHES = 3
LINKS = {"preemptive": "with priorities", "in_order": "in order"}


def measure_all_reduce(run: Run) -> list[Series]:
    entrants = [
        Entrant(
            name,
            contest.program(run, "all_reduce", name.lower(), *map(str, run.sizes)),
            dict(run.settings) if name == SENNIT else {},
            [BATCHES] * run.rounds,
        )
        for name in (SENNIT, GLOO)
    ]
    return [
        Series(name, size, [max(rank["us"][index] for rank in turn) for turn in turns])
        for name, turns in contest.hold(run, None, entrants).items()
        for index, size in enumerate(run.sizes)
    ]


def judge_all_reduce(series: Sequence[Series]) -> list[Verdict]:
    smallest = at_size(series, OVER_GLOO, 8) if 8 in sizes_of(series) else None
    return [Verdict("over Gloo at 8 B", smallest, ">=", 5), never_below(1, "over Gloo", series, OVER_GLOO)]


def measure_planner(run: Run) -> list[Series]:
    output = run.launcher.alone(contest.program(run, "plan", str(run.rounds)), contest.environment(run))
    rounds = parsers.json_lines(output, *LINKS)
    return [Series(name, 0, [1e3 * one[link] for one in rounds]) for link, name in LINKS.items()]


def judge_planner(series: Sequence[Series]) -> list[Verdict]:
    return [Verdict(one.name, report.median_of(one), "<", 1000, " ms") for one in series]


def describe_planner(series: Sequence[Series]) -> str:
    rows = [[one.name, report.with_spread(report.median_of(one))] for one in series]
    return report.table([["Link", "Median (range of rounds)"], *rows])


CASES = [
    Case(
        "all-reduce",
        "`dist.all_reduce` over TCP",
        "µs",
        measure_all_reduce,
        judge_all_reduce,
        {"over Gloo": OVER_GLOO},
        sweeps=True,
    ),
    Case("planner", "Planning 1,000 tensors", "ms", measure_planner, judge_planner, describe=describe_planner),
]
