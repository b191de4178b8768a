"""A job with small all-reduces beside one that sends all the time. Neither declares anything."""

from collections.abc import Sequence

from bench import report
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.race import in_turn
from bench.results import Series
from bench.sharing.trial import ALONE, OFF, ON, Job, link_shares, run_together, settled_step_ms
from bench.sizes import KIB, MIB

SMALL = Job(10, 64 * KIB, milliseconds=2000)
# It outlasts the small job, even where that one's last steps are slow.
BULK = Job(0, 16 * MIB, milliseconds=SMALL.milliseconds + 100)


def use_of(name: str) -> str:
    return f"{name}, use of the link"


def measure(run: Run) -> list[Series]:
    series = {name: Series(name, SMALL.size) for name in (ALONE, OFF, ON, use_of(OFF), use_of(ON))}
    for name in in_turn([ALONE, OFF, ON], run.rounds):
        small, *bulk = run_together(run, [SMALL] if name == ALONE else [SMALL, BULK], arbiter=name == ON)
        series[name].samples.append(settled_step_ms(small))
        if bulk:
            series[use_of(name)].samples.append(sum(link_shares([SMALL, BULK], [small, *bulk])))
    return list(series.values())


def speed(series: Sequence[Series], name: str) -> Figure:
    return figure(series, lambda times: 100 * times[ALONE, SMALL.size] / times[name, SMALL.size])


def judge(series: Sequence[Series]) -> list[Verdict]:
    use = next(one for one in series if one.name == use_of(ON))
    return [
        Verdict("the small job's speed, of that alone", speed(series, ON), ">=", 85, "%"),
        Verdict("both jobs' use of the link", report.median_of(use), ">=", 90, "%"),
    ]


def describe(series: Sequence[Series]) -> str:
    medians = {one.name: report.median_of(one) for one in series}
    rows = [["", "The small job's step", "Its speed, of that alone", "Both jobs' use of the link"]]
    rows.append([ALONE, report.with_spread(medians[ALONE]), "", ""])
    for name in (OFF, ON):
        shares = (speed(series, name), medians[use_of(name)])
        rows.append([name, report.with_spread(medians[name]), *(report.with_spread(share, "%") for share in shares)])
    return report.table(rows)


CASES = [Case("small", "Small all-reduces beside endless bulk", "ms", measure, judge, describe=describe)]
