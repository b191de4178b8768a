"""Every case and its targets, in the order of the report. Each is measured by the program of its name in ranks/."""

import json
from collections.abc import Sequence
from dataclasses import replace

from bench import report
from bench.case import Case, Run
from bench.figures import Verdict, at_size, figure, speed_up
from bench.launch import free_port
from bench.pipeline import names
from bench.pipeline.names import BEST_CUT, FRESH, GPIPE, ONE_F_ONE_B, PEAK, SENNIT
from bench.results import Series
from bench.training import contest

SECONDS_PER_ROUND = 60  # far more than one takes


def measure(run: Run, ranks: int = names.STAGES) -> list[Series]:
    command = contest.program(run, run.case, str(run.rounds), package="bench.pipeline")
    job = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    launcher = replace(run.launcher, deadline=run.launcher.deadline + SECONDS_PER_ROUND * run.rounds)
    output = launcher.ranks(ranks, command, contest.environment(run) | job | dict(run.settings))
    return [Series(**fields) for fields in json.loads(output.splitlines()[-1])]


def beside_the_even_cut(series: Sequence[Series], target: float) -> Verdict:
    ratio = at_size(series, speed_up(SENNIT, GPIPE, ONE_F_ONE_B), 0)
    return Verdict("speed, of the better of GPipe and 1F1B", ratio, ">=", target)


def judge_uneven(series: Sequence[Series]) -> list[Verdict]:
    of_the_best = at_size(series, speed_up(BEST_CUT, SENNIT), 0)
    return [beside_the_even_cut(series, 1.3), Verdict("time, of the best cut's", of_the_best, "<=", 1.05)]


def judge_memory(series: Sequence[Series]) -> list[Verdict]:
    (peaks,) = (one for one in series if one.name == PEAK)
    highest = replace(report.median_of(peaks), value=max(peaks.samples))
    return [beside_the_even_cut(series, 1.15), Verdict("highest peak of memory, of the limit", highest, "<=", 1)]


def judge_freezing(series: Sequence[Series]) -> list[Verdict]:
    last = names.STEPS_AFTER_FREEZING
    what = f"time of steps {last - names.TIMED_AFTER_FREEZING + 1} to {last}, of a fresh plan's"
    return [Verdict(what, at_size(series, speed_up(FRESH, SENNIT), 0), "<=", 1.1)]


def judge_planning(series: Sequence[Series]) -> list[Verdict]:
    return [Verdict("the slowest problem", figure(series, lambda times: max(times.values())), "<", 1000, " ms")]


def table(series: Sequence[Series]) -> str:
    rows = [[one.name, report.with_spread(report.median_of(one)), one.note] for one in series if one.name != PEAK]
    return report.table([["", "Median (range of rounds)", "Note"], *rows])


TRAINING = [
    Case("uneven", "Uneven layers", "ms for a step", measure, judge_uneven, describe=table),
    Case("memory", "A tight memory limit", "ms for a step", measure, judge_memory, describe=table),
    Case("freezing", "Half the layers are frozen", "ms for a step", measure, judge_freezing, describe=table),
]
PLANNING = Case(
    "planning", "Planning 200 layers on 16 stages", "ms", lambda run: measure(run, 1), judge_planning, describe=table
)
CASES = {case.name: case for case in [*TRAINING, PLANNING]}
