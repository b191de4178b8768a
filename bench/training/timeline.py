"""The picture of DDP's timeline beside sennit's, from a traced run of each on the waiting model."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench import report
from bench.case import Case, Run
from bench.results import FailedError, Result, Series
from bench.training import answers, contest, tuning
from bench.training.contenders import CONTENDERS, DDP, FULL

JOB = "wait40"
STEPS = 4  # after the warm-up; the picture starts with the second
SECONDS_SHOWN = 3.3

COMPUTE, LINK = "compute", "link"
# Colours that colour-blind readers can tell apart.
STYLES = {
    "forward": (COMPUTE, "#56b4e9"),
    "backward": (COMPUTE, "#0072b2"),
    "update": (COMPUTE, "#009e73"),
    "wait": (COMPUTE, "#dddddd"),
    "all_reduce": (LINK, "#d55e00"),
    "reduce_scatter": (LINK, "#e69f00"),
    "all_gather": (LINK, "#cc79a7"),
}


class Span(NamedTuple):
    kind: str
    start: float
    end: float


def read_trace(path: Path) -> list[Span]:
    """Rank 0's events, in seconds. Chrome's format lets the array stay open."""
    try:
        events = json.loads(path.read_text().rstrip().removesuffix("]").rstrip().removesuffix(",") + "]")
    except (OSError, ValueError) as error:
        raise FailedError(f"{path} is not a trace: {error}") from error
    own = (event for event in events if event.get("ph") == "X" and event["pid"] == 0 and event["cat"] in STYLES)
    return [Span(event["cat"], event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6) for event in own]


def without_queueing(transfers: Sequence[Span]) -> list[Span]:
    """A traced transfer may start while it is only queued. This gives each the time since the one before it ended."""
    spans: list[Span] = []
    for span in sorted(transfers, key=lambda span: span.end):
        spans.append(span._replace(start=max(span.start, spans[-1].end) if spans else span.start))
    return spans


def with_waits(spans: Sequence[Span], computing: float) -> list[Span]:
    """DDP's backward() returns only when its buckets have. All of it after `computing` seconds is a wait."""
    passes = [span for span in spans if span.kind == "backward"]
    return [*spans, *(Span("wait", min(span.end, span.start + computing), span.end) for span in passes)]


def measure(run: Run) -> list[Series]:
    trace = contest.folder(run) / "trace.json"
    trace.unlink(missing_ok=True)
    turns = answers.schedule(1, STEPS)
    traced = FULL.entrant(run, JOB, turns)
    traced = replace(traced, variables={**traced.variables, "SENNIT_TRACE": str(trace)})
    taken = contest.hold(run, tuning.link_mbits(run, JOB), [DDP.entrant(run, JOB, turns, "--spans"), traced])
    answers.check_weights(FULL.name, taken[FULL.name], taken[DDP.name])
    answers.check_overlap(FULL.name, taken[FULL.name], traced.variables["SENNIT_PLAN"], must_defer=True)
    return []


CASE = Case("timeline", "The traced run", "ms", measure, lambda _: [])


def draw(results: Sequence[Result], path: Path) -> None:
    pass
