"""Adaptive fusion beside constant buffers in the same engine, and beside DDP's buckets, on a link with delay."""

from collections.abc import Sequence
from dataclasses import replace

from bench import report
from bench.case import Case, Run
from bench.figures import Verdict, at_size, speed_up
from bench.model import trials
from bench.model.trials import DDP, ENGINES, Trial
from bench.race import in_turn
from bench.results import Series
from bench.sizes import KIB, MIB, name_size

MBITS, SLEEP_MS = 32, 30  # communication takes nearly as long as compute
DELAY_MS = 1  # of each host's link
STEPS, TIMED = 12, 7  # after the warm-up, the step that changes the plan, and one more
SWEPT = [size * KIB for size in (6, 8, 12, 16, 24, 32, 48, 64, 128)]
SWEPT_BY_DDP = [size * KIB for size in (16, 32, 64, 128, 25 * 1024)]
FINALISTS = 2
FEWER_ROUNDS = 2  # for what is far from the best

ADAPTIVE, UNFUSED, LARGE = "Adaptive", "No fusion", "64 MiB"
PLAIN, SWEEP = "DDP over Gloo", "sweep"


def constant(backend: str, size: int, *remarks: str) -> Trial:
    name = ", ".join([name_size(size), ENGINES.get(backend, PLAIN), *remarks])
    return Trial(name, MBITS, SLEEP_MS, overlaps=backend != DDP, buffer=size, follows_drift=False)


def measure(run: Run) -> list[Series]:
    sizes = {**dict.fromkeys(ENGINES, SWEPT), DDP: SWEPT_BY_DDP}
    swept = {backend: [constant(backend, size, SWEEP) for size in own] for backend, own in sizes.items()}
    once = all_series(trials.hold(run, swept, STEPS, DELAY_MS))
    ms = {one.name: one.samples[0] for one in once}

    def best(backend: str, count: int) -> list[Trial]:
        ranking = sorted(sizes[backend], key=lambda size: ms[constant(backend, size, SWEEP).name])
        return [constant(backend, size) for size in ranking[:count]]

    few = min(run.rounds, FEWER_ROUNDS)
    raced = {}
    for backend, how in ENGINES.items():
        close = [Trial(f"{ADAPTIVE}, {how}", MBITS, SLEEP_MS), *best(backend, FINALISTS)]
        far = [replace(constant(backend, 0), name=f"{UNFUSED}, {how}"), constant(backend, 64 * MIB)]
        raced[backend] = [*in_turn(close, run.rounds), *in_turn(far, few)]
    raced[DDP] = best(DDP, 1) * few
    return [*all_series(trials.hold(run, raced, STEPS, DELAY_MS)), *once]


def all_series(outcomes: trials.Outcomes) -> list[Series]:
    return [trials.series_of(name, turns, TIMED, trials.plan_note(turns)) for name, turns in outcomes.items()]


def judge(series: Sequence[Series]) -> list[Verdict]:
    def verdict(how: str, what: str, others: Sequence[str], target: float) -> Verdict:
        ours = f"{ADAPTIVE}, {how}"
        compared = [one for one in series if one.name in (ours, *others)]
        return Verdict(f"{how}: speed over {what}", at_size(compared, speed_up(ours, *others), 0), ">=", target)

    def finalists(backend: str) -> list[str]:
        names = {constant(backend, size).name for size in (*SWEPT, *SWEPT_BY_DDP)}
        return [one.name for one in series if one.name in names]

    verdicts = []
    for backend, how in ENGINES.items():
        verdicts += [
            verdict(how, "no fusion", [f"{UNFUSED}, {how}"], 1.3),
            verdict(how, "a 64 MiB buffer", [f"{LARGE}, {how}"], 1.3),
            verdict(how, "the best constant buffer", finalists(backend), 1),
            verdict(how, "DDP's best bucket size", finalists(DDP), 1),
        ]
    return verdicts


def describe(series: Sequence[Series]) -> str:
    swept = {one.name: report.number(one.samples[0]) for one in series if one.name.endswith(SWEEP)}
    sweeps = [["Buffer, in one run", *ENGINES.values(), PLAIN]]
    for size in sorted({*SWEPT, *SWEPT_BY_DDP}):
        sweeps.append([name_size(size), *(swept.get(constant(one, size, SWEEP).name, "") for one in (*ENGINES, DDP))])
    return f"{trials.table([one for one in series if one.name not in swept])}\n\n{report.table(sweeps)}"


CASES = [Case("fusion", "Fusion of 500 small tensors", "ms", measure, judge, describe=describe)]
