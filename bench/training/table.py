"""A training case's table: the contenders, then the parts of a step, then the limits that those set."""

from collections.abc import Sequence

from bench import report
from bench.results import Series
from bench.training import targets
from bench.training.contenders import CONTENDERS, DDP
from bench.training.targets import Formula, just

HEADING = ["", "Median (range of rounds)", "Worst step", "Speed over DDP", "Peak MiB", "Above imports", "Note"]
LIMITS = {"Limit: max(F + B + U, C)": targets.LIMIT, "The same, or F + B + C1 if longer": targets.LIMIT_WITH_FIRST}


def describe(series: Sequence[Series]) -> str:
    def whole(formula: Formula) -> str:
        if (found := formula.of(series)) is None:
            return ""
        value, low, high = (f"{number:,.0f}" for number in (found.value, found.low, found.high))
        return value if low == high else f"{value} ({low} to {high})"

    def speed(time: Formula) -> str:
        found = just(DDP.name).over(time).of(series)
        return report.with_spread(found, "x") if found else ""

    rows = [HEADING]
    for one in series:
        time = just(one.name)
        if one.name in CONTENDERS:
            memory = whole(just(targets.peak_of(one.name))), whole(targets.above_baseline(one.name))
            worst = f"{max(one.pooled):,.0f}"
            rows.append([CONTENDERS[one.name].title, whole(time), worst, speed(time), *memory, one.note])
        elif one.name in targets.PARTS:
            rows.append([one.name, whole(time), "", "", "", "", one.note])
    rows += [[title, whole(limit), "", speed(limit), "", "", ""] for title, limit in LIMITS.items()]
    return report.table(rows)
