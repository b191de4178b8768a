"""Simulations that call the policy of the library. Each round has its own seed, so a figure is the same every time."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import parsers, report
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.results import Series

FAIR, SMALLEST = "fair sharing", "smallest step first"
UNDECLARED, DECLARED = "sennit, nothing declared", "sennit, steps declared"
COLUMNS = {"completion": "Mean completion (s)", "slowdown": "Mean slowdown", "worst": "Worst slowdown"}


def measure(flags: Sequence[str], keys: Sequence[str], run: Run) -> list[Series]:
    """A series is named for its order, and its size is the place of its key."""
    series: dict[tuple[str, int], Series] = {}
    commands = [[run.program("simulate_sharing"), f"--seed={seed}", *flags] for seed in range(run.rounds)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outputs = list(pool.map(lambda command: run.launcher.ranks(1, command, {}), commands))
    for output in outputs:
        for row in parsers.json_lines(output, "order", *keys):
            for place, key in enumerate(keys):
                series.setdefault((row["order"], place), Series(row["order"], place)).samples.append(row[key])
    return list(series.values())


def lower_than(series: Sequence[Series], name: str, other: str) -> Figure:
    return figure(series, lambda values: 100 * (1 - values[name, 0] / values[other, 0]))


def judge_cluster(series: Sequence[Series]) -> list[Verdict]:
    pairs = ((UNDECLARED, FAIR), (DECLARED, FAIR), (DECLARED, SMALLEST))
    return [
        Verdict(f"{name}: mean completion, lower than by {other}", lower_than(series, name, other), ">", 0, "%")
        for name, other in pairs
    ]


def describe_cluster(series: Sequence[Series]) -> str:
    cells = {(one.name, one.size): report.with_spread(report.median_of(one)) for one in series}
    rows = [["Order", *COLUMNS.values(), "Mean completion, lower than by fair sharing"]]
    for name in dict.fromkeys(one.name for one in series):
        gain = "" if name == FAIR else report.with_spread(lower_than(series, name, FAIR), "%")
        rows.append([name, *(cells[name, place] for place in range(len(COLUMNS))), gain])
    return report.table(rows)


def above_best(one: Series) -> Figure:
    return figure([one], lambda ratios: 100 * (ratios[one.name, 0] - 1))


def judge_orders(series: Sequence[Series]) -> list[Verdict]:
    ours = next(one for one in series if one.name == DECLARED)
    return [Verdict(f"{DECLARED}: mean completion, above the best fixed order", above_best(ours), "<=", 1, "%")]


def describe_orders(series: Sequence[Series]) -> str:
    worst_first = sorted(series, key=lambda one: -above_best(one).value)
    rows = [[one.name, report.with_spread(above_best(one), "%")] for one in worst_first]
    return report.table([["Order", "Mean completion, above the best fixed order"], *rows])


CASES = [
    Case(
        "cluster",
        "Simulation: 1,000 hosts",
        "",
        partial(measure, [], list(COLUMNS)),
        judge_cluster,
        describe=describe_cluster,
    ),
    Case(
        "orders",
        "Simulation: 60 sets of four jobs on one link",
        "",
        partial(measure, ["--cases=60"], ["ratio"]),
        judge_orders,
        describe=describe_orders,
    ),
]
