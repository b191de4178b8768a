"""Each contender's step time, case by case."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.pipeline.cases import TRAINING
from bench.pipeline.names import PEAK, SENNIT
from bench.results import Result

OURS, THEIRS = "#0072b2", "#999999"


def draw(results: Sequence[Result], path: Path) -> None:
    titles = {case.name: case.title for case in TRAINING}
    shown = [result for result in results if result.case in titles and result.series]
    if not shown:
        path.unlink(missing_ok=True)
        return
    canvas = Figure(figsize=(7, 0.4 + 1.6 * len(shown)), layout="constrained")
    for place, result in enumerate(shown, 1):
        series = [one for one in result.series if one.name != PEAK]
        axes = canvas.add_subplot(len(shown), 1, place)
        colours = [OURS if one.name.startswith(SENNIT) else THEIRS for one in series]
        bars = axes.barh(
            [one.name for one in series], [statistics.median(one.samples) for one in series], color=colours
        )
        axes.bar_label(bars, fmt="%.0f", padding=3)
        axes.set_title(f"{titles[result.case]}: ms for a step", loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.1)
    canvas.savefig(path, dpi=110)
