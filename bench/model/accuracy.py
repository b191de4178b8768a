"""`sennit predict` against real runs. Its profiles come from one rank, so it has seen none of these runs or links."""

import itertools
import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench import report
from bench.case import Case, Run
from bench.figures import Values, Verdict, figure
from bench.launch import require_memory
from bench.results import FailedError, Series
from bench.sizes import GIB
from bench.training import answers, contest
from bench.training.referee import Entrant

MODELS = {"plain": "40 MB", "clipped": "10 MB, clipping", "embedded": "17 MB, large embedding"}
HOSTS = (2, 3, 4)
MBITS = (300, 900)
DDP, SENNIT = "DDP", "sennit"
FIELDS = {DDP: "ddp_step_s", SENNIT: "step_s"}
# DDP rebuilds its buckets in the second step. sennit changes plans in the fourth, and has filled the link by the sixth.
WARM_UP = {DDP: 2, SENNIT: 5}
PROFILED_STEPS = 8


class Setting(NamedTuple):
    model: str
    mbits: int
    hosts: int

    def measured(self, trainer: str) -> str:
        return f"{trainer}, {self.model}, {self.hosts} hosts at {self.mbits} Mbit/s"

    def predicted(self, trainer: str) -> str:
        return f"{self.measured(trainer)}, predicted"

    def error(self, trainer: str, times: Values) -> float:
        """In percent of the measured step."""
        return 100 * (times[self.predicted(trainer), 0] / times[self.measured(trainer), 0] - 1)


SETTINGS = list(itertools.starmap(Setting, itertools.product(MODELS, MBITS, HOSTS)))


def script(run: Run, models: Iterable[str], steps: int, *flags: str) -> list[str]:
    return contest.program(run, "accuracy", *models, "--steps", str(steps), *flags, package="bench.model")


def sennit(run: Run, *words: str) -> list[str]:
    return [str(run.build / "bin/sennit"), *words]


def record_profiles(run: Run) -> dict[str, Path]:
    profiles = {model: run.build / "bench/model" / f"{model}-profile.json" for model in MODELS}
    entrants = []
    for model, profile in profiles.items():
        profile.unlink(missing_ok=True)
        command = sennit(run, "run", "--profile", str(profile), "--", *script(run, [model], PROFILED_STEPS))
        entrants.append(Entrant(model, command, {}, [0], hosts=1))
    contest.hold(run, None, entrants)
    if absent := [model for model, profile in profiles.items() if not profile.exists()]:
        raise FailedError(f"no profile was written for {', '.join(absent)}")
    return profiles


def predict(run: Run, profile: Path, setting: Setting) -> list[Series]:
    flags = ["--ranks", str(setting.hosts), "--bandwidth", f"{setting.mbits}mbit", "--json"]
    [row] = json.loads(run.launcher.alone(sennit(run, "predict", str(profile), *flags), {}))
    limits = {DDP: row["ddp_limit"], SENNIT: row["limit"]}
    return [
        Series(setting.predicted(trainer), 0, [1e3 * row[field]] * run.rounds, limits[trainer])
        for trainer, field in FIELDS.items()
    ]


def train(run: Run, mbits: int, hosts: int) -> list[Series]:
    """A round is one step."""
    turns = list(range(len(MODELS)))
    ours = sennit(run, "run", "--", *script(run, MODELS, WARM_UP[SENNIT] + run.rounds, "--report"))
    entrants = [
        Entrant(DDP, script(run, MODELS, WARM_UP[DDP] + run.rounds), {}, turns, hosts),
        Entrant(SENNIT, ours, dict(run.settings), turns, hosts),
    ]
    patience = max(WARM_UP.values()) + run.rounds
    series = []
    for trainer, taken in contest.hold(run, mbits, entrants, steps=2 * len(MODELS) * patience).items():
        for model, turn in zip(MODELS, taken, strict=True):
            name = Setting(model, mbits, hosts).measured(trainer)
            if trainer == SENNIT:
                answers.check_overlap(name, [turn], "auto", must_defer=True)
            series.append(Series(name, 0, [1e3 * seconds for seconds in answers.step_times(turn, run.rounds)]))
    return series


def measure(run: Run) -> list[Series]:
    require_memory(2 * max(HOSTS) * GIB)
    profiles = record_profiles(run)
    predicted = [one for setting in SETTINGS for one in predict(run, profiles[setting.model], setting)]
    return predicted + [one for mbits in MBITS for hosts in HOSTS for one in train(run, mbits, hosts)]


def judge(series: Sequence[Series]) -> list[Verdict]:
    def verdict(trainer: str, word: str, summary: Callable[[list[float]], float], target: float) -> Verdict:
        found = figure(series, lambda times: summary([abs(setting.error(trainer, times)) for setting in SETTINGS]))
        return Verdict(f"{trainer}: {word} error of {len(SETTINGS)} runs", found, "<", target, "%")

    return [
        one
        for trainer in FIELDS
        for one in (verdict(trainer, "mean", statistics.mean, 5), verdict(trainer, "worst", max, 8.4))
    ]


def medians(series: Sequence[Series]) -> Values:
    return {(one.name, one.size): statistics.median(one.samples) for one in series}


def describe(series: Sequence[Series]) -> str:
    times, notes = medians(series), {one.name: one.note for one in series}
    rows = [["Model", "Mbit/s", "Hosts"]]
    rows[0] += [title for trainer in FIELDS for title in (trainer, "Predicted", "Error", "Limited by")]
    for setting in SETTINGS:
        rows.append([MODELS[setting.model], str(setting.mbits), str(setting.hosts)])
        for trainer in FIELDS:
            rows[-1] += [f"{times[name, 0]:,.0f}" for name in (setting.measured(trainer), setting.predicted(trainer))]
            rows[-1] += [f"{setting.error(trainer, times):+.1f}%", notes[setting.predicted(trainer)]]
    return report.table(rows)


CASE = Case("accuracy", "Predicted step time", "ms", measure, judge, describe=describe)
CASES = [CASE]
