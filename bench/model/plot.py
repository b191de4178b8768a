"""Predicted step times against measured ones."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.model import accuracy
from bench.results import Result

# Colours that colour-blind readers can tell apart, each with a marker of its own.
STYLES = {accuracy.DDP: ("#d55e00", "s"), accuracy.SENNIT: ("#0072b2", "o")}


def draw(results: Sequence[Result], path: Path) -> None:
    series = [one for result in results if result.case == accuracy.CASE.name for one in result.series]
    if not series:
        path.unlink(missing_ok=True)
        return
    seconds = {name: ms / 1e3 for (name, _), ms in accuracy.medians(series).items()}
    canvas = Figure(figsize=(5.5, 5), layout="constrained")
    axes = canvas.subplots()
    most = 1.05 * max(seconds.values())
    axes.fill_between([0, most], [0, 0.95 * most], [0, 1.05 * most], color="#dddddd", label="within 5%")
    for trainer, (colour, marker) in STYLES.items():
        measured = [seconds[setting.measured(trainer)] for setting in accuracy.SETTINGS]
        predicted = [seconds[setting.predicted(trainer)] for setting in accuracy.SETTINGS]
        axes.plot(measured, predicted, marker, color=colour, markersize=4, label=trainer)
    axes.set(xlim=(0, most), ylim=(0, most), xlabel="Measured step, s", ylabel="Predicted step, s")
    axes.legend(frameon=False)
    canvas.savefig(path, dpi=110)
