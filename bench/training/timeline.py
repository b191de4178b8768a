"""The picture of DDP's timeline beside sennit's, from a traced run of each on the waiting model."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench import report
from bench.case import Case, Run
from bench.results import Result, Series
from bench.training import answers, contest, spans, tuning
from bench.training.contenders import CONTENDERS, DDP, FULL
from bench.training.spans import Span

JOB = "wait40"
STEPS = 5  # after the warm-up; the picture starts with the second of them
SECONDS_SHOWN = 4
SPANS_FILE = "timeline-spans.json"

# In the order of drawing, in colours that colour-blind readers can tell apart.
STYLES = {
    "forward": ("forward", "#56b4e9"),
    "backward": ("backward", "#0072b2"),
    "update": ("update", "#009e73"),
    "wait": ("waiting for the link", "#d9d9d9"),
    "all_reduce": ("all-reduce", "#d55e00"),
    "reduce_scatter": ("reduce-scatter", "#e69f00"),
    "all_gather": ("all-gather", "#cc79a7"),
}


def measure(run: Run) -> list[Series]:
    trace = contest.folder(run) / "trace.json"
    trace.unlink(missing_ok=True)
    turns = answers.schedule(1, STEPS)
    traced = FULL.entrant(run, JOB, turns)
    traced = replace(traced, variables={**traced.variables, "SENNIT_TRACE": str(trace)})
    mbits = tuning.link_mbits(run, JOB)
    taken = contest.hold(run, mbits, [DDP.entrant(run, JOB, turns, "--spans"), traced])
    answers.check_weights(FULL.name, taken[FULL.name], taken[DDP.name])
    answers.check_overlap(FULL.name, taken[FULL.name], traced.variables["SENNIT_PLAN"], must_defer=True)

    recorded = {
        DDP.name: spans.without_queueing(
            spans.with_ddp_waits([Span(*fields) for fields in taken[DDP.name][0][0]["spans"]])
        ),
        FULL.name: spans.read_trace(trace),
    }
    shown = {name: spans.from_step(one, answers.WARM_UP + 2) for name, one in recorded.items()}
    (contest.folder(run) / SPANS_FILE).write_text(json.dumps(shown))
    return [
        Series(name, 0, [1e3 * statistics.median(answers.step_times(turn, STEPS))], f"at {mbits} Mbit/s")
        for name, [turn] in taken.items()
    ]


def describe(series: Sequence[Series]) -> str:
    rows = [[CONTENDERS[one.name].title, f"{one.samples[0]:,.0f}", one.note] for one in series]
    return report.table([["While traced", "Median step", "Note"], *rows])


CASE = Case("timeline", "The runs in the picture", "ms", measure, lambda _: [], describe=describe)


def draw_one(axes: Axes, title: str, shown: Sequence[Span]) -> None:
    for kind, (_, colour) in STYLES.items():
        bars = [(span.start, span.end - span.start) for span in shown if span.kind == kind]
        on_link = kind in spans.TRANSFERS
        row = (-0.4 if on_link else 0.6, 0.8)
        axes.broken_barh(bars, row, facecolor=colour, edgecolor="white", linewidth=0.3 if on_link else 0)
    for span in shown:
        if span.kind == "forward":
            axes.axvline(span.start, color="black", linewidth=0.8)
    axes.set_title(title, loc="left")
    axes.set_yticks([0, 1], ["link", "compute"])
    axes.set_xlim(0, SECONDS_SHOWN)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Sequence[Result], path: Path) -> None:
    series = [one for result in results if result.case == CASE.name for one in result.series]
    if not series:
        path.unlink(missing_ok=True)
        return
    shown = json.loads(path.with_name(SPANS_FILE).read_text())
    canvas = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, one in zip(canvas.subplots(len(series), sharex=True), series, strict=True):
        title = f"{'DDP over Gloo' if one.name == DDP.name else 'sennit'}: {one.samples[0] / 1e3:.2f} s per step"
        draw_one(axes, title, [Span(*fields) for fields in shown[one.name]])
    canvas.axes[-1].set_xlabel(f"Seconds on rank 0, {series[0].note}. A black line starts each step.")
    legend = [Patch(color=colour, label=label) for label, colour in STYLES.values()]
    canvas.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    canvas.savefig(path, dpi=110)
