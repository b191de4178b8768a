"""Four jobs that send four times as long as they compute, and declare lengths of 1:2:4:8."""

import statistics
from collections.abc import Sequence

from bench import report
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.race import in_turn
from bench.results import Series
from bench.sharing.trial import OFF, ON, Job, run_together, size_for, step_ms

SIZE = size_for(80)
# Not in the order of their lengths, so that no order of starting or of identities can pass for the right one.
JOBS = [Job(20, SIZE, 5 * length, declares_steps=True) for length in (4, 1, 8, 2)]
STEPS = sorted(job.steps for job in JOBS)
MEAN, LONGEST_STEP = "mean", "longest step"


def name_of(arbiter: str, what: str | int) -> str:
    return f"{arbiter}, {what}"


def measure(run: Run) -> list[Series]:
    series: dict[str, Series] = {}
    for arbiter in in_turn([OFF, ON], run.rounds):
        jobs = run_together(run, JOBS, arbiter == ON)
        found: dict[str | int, float] = {len(ends): ends[-1] for ends in jobs}
        found[MEAN] = statistics.fmean(ends[-1] for ends in jobs)
        found[LONGEST_STEP] = max(max(step_ms(ends)) for ends in jobs) / 1000
        for what, seconds in found.items():
            name = name_of(arbiter, what)
            series.setdefault(name, Series(name, SIZE)).samples.append(seconds)
    return list(series.values())


def judge(series: Sequence[Series]) -> list[Verdict]:
    def change(what: str | int, sign: int) -> Figure:
        return figure(
            series, lambda times: sign * 100 * (times[name_of(ON, what), SIZE] / times[name_of(OFF, what), SIZE] - 1)
        )

    return [
        Verdict("mean completion time, lower than with the arbiter off", change(MEAN, -1), ">=", 20, "%"),
        Verdict("the longest job's completion time, higher", change(STEPS[-1], 1), "<=", 10, "%"),
    ]


def describe(series: Sequence[Series]) -> str:
    cells = {one.name: report.with_spread(report.median_of(one)) for one in series}
    columns: list[str | int] = [*STEPS, MEAN, LONGEST_STEP]
    rows = [["", *(f"End of {steps} steps" for steps in STEPS), "Mean", "Longest step"]]
    rows += [[arbiter, *(cells[name_of(arbiter, what)] for what in columns)] for arbiter in (OFF, ON)]
    return report.table(rows)


CASES = [Case("lengths", "Four jobs of lengths 1:2:4:8", "seconds", measure, judge, describe=describe)]
