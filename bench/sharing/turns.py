"""Equal jobs whose sending fits into each other's compute, so that taking turns can make each as fast as one alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench import report
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.race import in_turn
from bench.results import Series
from bench.sharing.trial import ALONE, OFF, ON, Job, run_together, settled_step_ms, size_for, step_ms

STEPS = 10
GLOO_ALONE, GLOO = "Gloo, alone", "Gloo"
# What each is held against.
BASELINES = {OFF: ALONE, ON: ALONE, GLOO: GLOO_ALONE}


@dataclass(frozen=True)
class Entry:
    name: str
    jobs: Sequence[Job]
    arbiter: bool = False


def measure(jobs: Sequence[Job], with_gloo: bool, run: Run) -> list[Series]:
    """The mean step of the slowest job. `pooled` has every step of that job, round after round."""
    entries = [Entry(ALONE, jobs[:1]), Entry(OFF, jobs), Entry(ON, jobs, arbiter=True)]
    if with_gloo:
        over_gloo = [replace(job, via="gloo") for job in jobs]
        entries += [Entry(GLOO_ALONE, over_gloo[:1]), Entry(GLOO, over_gloo)]
    series = {entry.name: Series(entry.name, jobs[0].size) for entry in entries}
    for entry in in_turn(entries, run.rounds):
        slowest = max(run_together(run, entry.jobs, entry.arbiter), key=settled_step_ms)
        series[entry.name].samples.append(settled_step_ms(slowest))
        series[entry.name].pooled += step_ms(slowest)
    return list(series.values())


def loss(series: Sequence[Series], name: str) -> Figure:
    size = series[0].size
    return figure(series, lambda times: 100 * (times[name, size] / times[BASELINES[name], size] - 1))


def judge(series: Sequence[Series]) -> list[Verdict]:
    return [Verdict("longer step than alone, from the fifth", loss(series, ON), "<=", 5, "%")]


def describe(series: Sequence[Series]) -> str:
    rows = [["", "Step of the slowest job, from the fifth", "Longer than alone"]]
    for one in series:
        longer = report.with_spread(loss(series, one.name), "%") if one.name in BASELINES else ""
        rows.append([one.name, report.with_spread(report.median_of(one)), longer])
    return report.table(rows)


def case(name: str, title: str, jobs: Sequence[Job], with_gloo: bool = False) -> Case:
    return Case(name, title, "ms", partial(measure, jobs, with_gloo), judge, describe=describe)


EQUAL = Job(100, size_for(90), STEPS)
# Each shares one host with each of the others, so only one can send at a time.
IN_A_CIRCLE = [Job(100, size_for(45), STEPS, hosts=(host, (host + 1) % 3)) for host in range(3)]

CASES = [
    case("equal", "Two equal jobs", [EQUAL] * 2, with_gloo=True),
    case(
        "plugin",
        "Two equal jobs, by the net table and CollNet",
        [replace(EQUAL, via=via) for via in ("ring", "collnet")],
    ),
    case("overlap", "Two equal jobs with one host in common", [EQUAL, replace(EQUAL, hosts=(1, 2))]),
    case("circle", "Three equal jobs, each two with one host in common", IN_A_CIRCLE),
]
