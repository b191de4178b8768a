"""The page's picture: two equal jobs' steps, and when four jobs of different lengths end."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import Result, Series
from bench.sharing import lengths, turns
from bench.sharing.trial import ALONE, OFF, ON

# Colours that colour-blind readers can tell apart, each with a marker of its own.
STYLES = {ALONE: ("#777777", "--"), OFF: ("#d55e00", "s-"), turns.GLOO: ("#009e73", "^-"), ON: ("#0072b2", "o-")}


def draw_steps(axes: Axes, series: Sequence[Series]) -> None:
    for one in series:
        if one.name in STYLES:
            colour, style = STYLES[one.name]
            medians = [statistics.median(one.pooled[step :: turns.STEPS]) for step in range(turns.STEPS)]
            axes.plot(range(1, turns.STEPS + 1), medians, style, color=colour, markersize=4, label=one.name)
    axes.set(
        title="Two equal jobs", xlabel="step", ylabel="ms for the slower job's step", ylim=(0, 1.1 * axes.get_ylim()[1])
    )


def draw_ends(axes: Axes, series: Sequence[Series]) -> None:
    medians = {one.name: statistics.median(one.samples) for one in series}
    columns: list[str | int] = [*lengths.STEPS, lengths.MEAN]
    for shift, arbiter in ((-0.2, OFF), (0.2, ON)):
        ends = [medians[lengths.name_of(arbiter, what)] for what in columns]
        axes.bar([place + shift for place in range(len(ends))], ends, 0.4, color=STYLES[arbiter][0], label=arbiter)
    axes.set_xticks(range(len(columns)), [str(what) for what in columns])
    axes.set(title="Four jobs that start together", xlabel="the job's steps", ylabel="seconds until it ends")


def draw(results: Sequence[Result], path: Path) -> None:
    measured = {result.case: result.series for result in results if result.series}
    if not {"equal", "lengths"} <= measured.keys():
        path.unlink(missing_ok=True)
        return
    canvas = Figure(figsize=(9, 3.4), layout="constrained")
    draw_steps(canvas.add_subplot(1, 2, 1), measured["equal"])
    draw_ends(canvas.add_subplot(1, 2, 2), measured["lengths"])
    for axes in canvas.axes:
        axes.legend(frameon=False)
        axes.grid(axis="y", alpha=0.25)
    canvas.savefig(path, dpi=110)
