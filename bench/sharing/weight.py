"""Two jobs that send all the time, one of great weight. What the other still gets is the minimum share."""

from collections.abc import Sequence

from bench import report
from bench.case import Case, Run
from bench.figures import Verdict
from bench.race import in_turn
from bench.results import Series
from bench.sharing.trial import OFF, ON, Job, link_shares, run_together
from bench.sizes import MIB

# The light job's calls are short enough for several to end at a small share, and the heavy job outlasts the last.
HEAVY, LIGHT = Job(0, 8 * MIB, milliseconds=3300, weight=100), Job(0, MIB, milliseconds=2700)
SETTLED_SECONDS = 1
SHARES = ("heavy", "light", "both")


def measure(run: Run) -> list[Series]:
    series = {(name, whose): Series(f"{name}, {whose}", HEAVY.size) for name in (OFF, ON) for whose in SHARES}
    for name in in_turn([OFF, ON], run.rounds):
        shares = link_shares([HEAVY, LIGHT], run_together(run, [HEAVY, LIGHT], name == ON), SETTLED_SECONDS)
        for whose, share in zip(SHARES, [*shares, sum(shares)], strict=True):
            series[name, whose].samples.append(share)
    return list(series.values())


def judge(series: Sequence[Series]) -> list[Verdict]:
    medians = {one.name: report.median_of(one) for one in series}
    return [
        Verdict("the heavy job's share of the link", medians[f"{ON}, heavy"], ">=", 85, "%"),
        Verdict("the light job's", medians[f"{ON}, light"], ">=", 1, "%"),
    ]


def describe(series: Sequence[Series]) -> str:
    cells = {one.name: report.with_spread(report.median_of(one)) for one in series}
    rows = [[name, *(cells[f"{name}, {whose}"] for whose in SHARES)] for name in (OFF, ON)]
    return report.table([["", "Weight 100", "Weight 1", "Both"], *rows])


CASES = [Case("weight", "A light job behind a heavy one", "percent of the link", measure, judge, describe=describe)]
