"""The README's plot: for each sweep, time against size above and sennit's speed-up below."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.cases import CASES, sweeps
from bench.figures import at_size, sizes_of
from bench.results import Result
from bench.sizes import SWEEP, name_size

# Colours that colour-blind readers can tell apart, each with a marker of its own.
STYLES = {
    sweeps.SENNIT: ("#0072b2", "o-"),
    sweeps.OPEN_MPI: ("#d55e00", "s-"),
    sweeps.GLOO: ("#009e73", "^-"),
    sweeps.COPY: ("#777777", "--"),
}


def draw_times(axes: Axes, result: Result) -> None:
    for name, (colour, style) in STYLES.items():
        if own := [one for one in result.series if one.name == name]:
            medians = [statistics.median(one.samples) for one in own]
            axes.plot([one.size for one in own], medians, style, color=colour, markersize=4, label=name)
    axes.set(title=CASES[result.case].title, yscale="log", ylabel="µs per all-reduce (lower is better)")
    axes.legend(frameon=False)


def draw_speed_up(axes: Axes, result: Result) -> None:
    label, ratio = next(iter(CASES[result.case].ratios.items()))
    sizes = sizes_of(result.series)
    figures = [at_size(result.series, ratio, size) for size in sizes]
    colour, style = STYLES[sweeps.SENNIT]
    axes.fill_between(sizes, [one.low for one in figures], [one.high for one in figures], color=colour, alpha=0.15)
    axes.plot(sizes, [one.value for one in figures], style, color=colour, markersize=4)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(ylabel=f"speed-up\n{label}", ylim=(0, 1.1 * max(1, *(one.high for one in figures))))


def draw(results: Sequence[Result], path: Path) -> None:
    """Leaves no file if there is no sweep to draw."""
    drawn = [result for result in results if result.series and CASES[result.case] in sweeps.CASES]
    if not drawn:
        path.unlink(missing_ok=True)
        return
    canvas = Figure(figsize=(4.3 * len(drawn), 6), layout="constrained")
    grid = canvas.subplots(2, len(drawn), sharex=True, squeeze=False, height_ratios=[3, 2])
    for column, result in enumerate(drawn):
        draw_times(grid[0][column], result)
        draw_speed_up(grid[1][column], result)
    for axes in canvas.axes:
        axes.set_xscale("log", base=2)
        axes.set_xticks(SWEEP[::3], [name_size(size) for size in SWEEP[::3]])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
    canvas.supxlabel("Bytes of floats summed. Lines: medians. Band: range of rounds.", fontsize="medium")
    canvas.savefig(path, dpi=110)
