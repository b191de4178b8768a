"""Runs of the model with 500 small tensors, each from its first step, on two hosts."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from bench import report
from bench.case import Run
from bench.results import Series
from bench.training import answers, contest
from bench.training.referee import Entrant, Turn

DDP = "gloo"
# The backends that the layer runs over, with how the report names them.
ENGINES = {"sennit": "with priorities", "sennit_in_order": "in order"}


@dataclass(frozen=True)
class Trial:
    name: str
    mbits: float
    sleep_ms: float  # in each step, besides the real compute
    overlaps: bool = True  # or is plain DDP
    buffer: int | None = None  # bytes, in place of the planner's fusion or DDP's default bucket
    follows_drift: bool = True
    halved_after: int | None = None  # so many steps, the link's rate is


Outcomes = dict[str, list[Turn]]  # by the trials' name


def hold(run: Run, trials: Mapping[str, Sequence[Trial]], steps: int, delay_ms: float) -> Outcomes:
    """`trials` are by backend, and the backends take turns. Every run must end with the weights of DDP's first."""
    entrants = []
    for backend, own in trials.items():
        arguments = [json.dumps(asdict(trial)) for trial in own]
        command = contest.program(run, "small_tensors", backend, *arguments, package="bench.model")
        entrants.append(Entrant(backend, command, {} if backend == DDP else dict(run.settings), [steps] * len(own)))
    taken = contest.hold(run, None, entrants, delay_ms)
    outcomes: Outcomes = {}
    for backend, own in trials.items():
        for trial, turn in zip(own, taken[backend], strict=True):
            answers.check_weights(trial.name, [turn], taken[DDP])
            if trial.overlaps:
                answers.check_overlap(trial.name, [turn], run.settings.get("SENNIT_PLAN", "auto"), must_defer=True)
            outcomes.setdefault(trial.name, []).append(turn)
    return outcomes


def series_of(name: str, turns: Sequence[Turn], timed: int, note: str = "") -> Series:
    """In ms: the median of each run's last steps."""
    return Series(name, 0, [1e3 * statistics.median(answers.step_times(turn, timed)) for turn in turns], note)


def plan_note(turns: Sequence[Turn]) -> str:
    reports = [turn[0]["report"] for turn in turns]
    if not reports[0]:
        return ""
    predicted = 1e3 * statistics.median(each["predicted_step_s"] for each in reports)
    return f"plan {' or '.join(sorted({each['plan'] for each in reports}))}, predicted {predicted:.0f}"


def table(series: Sequence[Series]) -> str:
    rows = [[one.name, report.with_spread(report.median_of(one)), one.note] for one in series]
    return report.table([["", "Step (range of rounds)", "Note"], *rows])
