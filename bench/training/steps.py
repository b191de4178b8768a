"""The time of a training step, for each job on a link where communication equals compute, and on an unshaped one."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench.case import Case, Run
from bench.figures import Verdict
from bench.launch import require_memory
from bench.results import Series
from bench.sizes import GIB, MIB
from bench.training import answers, contest, table, targets, tuning
from bench.training.contenders import BEST_BUCKET, CONTENDERS, DDP, EQUAL, FULL, SPLIT, Contender
from bench.training.referee import Entrant, Turn
from bench.training.targets import Target, over_best_bucket, over_ddp

FEWER_ROUNDS = 2  # for what no target depends on
BALANCED = 1.15  # how far communication and compute may drift apart before the report says so


@dataclass(frozen=True)
class Effort:
    steps: int = 2
    contenders: Sequence[str] | None = None  # in place of each case's own


@dataclass(frozen=True)
class Workload:
    job: str
    title: str
    targets: Sequence[Target]
    contenders: Sequence[Contender] = (DDP, BEST_BUCKET, SPLIT, EQUAL, FULL)
    buckets_mb: Sequence[int] = (1, 3, 10)
    gib_per_contender: int = 1
    shaped: bool = True

    def unshaped(self) -> "Workload":
        title = f"{self.title}, unshaped"
        return replace(self, title=title, targets=[over_ddp(0.97)], contenders=(DDP, FULL), shaped=False)


WORKLOADS = [
    Workload(
        "wait40",
        "Waiting, 40 MB",
        [targets.NEAR_LIMIT, over_ddp(1.5), over_best_bucket(">=", 1.25), targets.IN_ORDER_KEEPS_UP, *targets.MEMORY],
        list(CONTENDERS.values()),
    ),
    Workload(
        "adamw",
        "Waiting, 40 MB, AdamW and clipping",
        [over_ddp(1.35), targets.IN_ORDER_KEEPS_UP, *targets.MEMORY],
        list(CONTENDERS.values()),
    ),
    Workload(
        "wait300",
        "Waiting, 300 MB",
        [targets.NEAR_LIMIT, over_ddp(1.25), *targets.MEMORY],
        buckets_mb=(3, 10, 50),
        gib_per_contender=3,
    ),
    Workload("resnet", "ResNet-18", [over_ddp(1.2), *targets.MEMORY]),
    Workload("gpt2", "GPT-2", [over_best_bucket(">", 1), targets.NEAR_EMBEDDING_LIMIT, *targets.MEMORY]),
]


def parts_series(turns: Sequence[Turn], mbits: int | None) -> list[Series]:
    facts = turns[0][0]
    slower = [max(turn, key=lambda rank: rank["forward"] + rank["backward"] + rank["update"]) for turn in turns]
    link = f"at {mbits} Mbit/s" if mbits else "unshaped"

    def series(name: str, field: str, note: str = "", share: float = 1) -> Series:
        return Series(name, 0, [1e3 * share * rank[field] for rank in slower], note)

    return [
        series(targets.FORWARD, "forward"),
        series(targets.BACKWARD, "backward"),
        series(targets.UPDATE, "update"),
        series(targets.COMMUNICATION, "communication", f"{facts['bytes'] / 1e6:.0f} MB {link}, by {facts['backend']}"),
        series(targets.FIRST, "communication", share=facts["first_bytes"] / facts["bytes"]),
    ]


def contender_series(name: str, turns: Sequence[Turn], steps: int, note: str) -> list[Series]:
    times = [[1e3 * seconds for seconds in answers.step_times(turn, steps)] for turn in turns]
    return [
        Series(name, 0, [statistics.median(one) for one in times], note, [ms for one in times for ms in one]),
        Series(targets.peak_of(name), 0, [max(rank["peak"] for rank in turns[-1]) / MIB]),
    ]


def plan_note(turns: Sequence[Turn]) -> str:
    last = turns[-1][0]["report"]
    facts = [f"plan {last['plan']}", f"{last['deferred_updates']} updates deferred", *last["reasons"]]
    if last["predicted_step_s"]:
        facts.insert(1, f"predicted {1e3 * last['predicted_step_s']:,.0f}")
    return ", ".join(facts)


def measure(workload: Workload, effort: Effort, run: Run) -> list[Series]:
    wanted = effort.contenders or [one.name for one in workload.contenders]
    contenders = [one for one in CONTENDERS.values() if one is DDP or one.name in wanted]
    require_memory(len(contenders) * workload.gib_per_contender * GIB)
    mbits = tuning.link_mbits(run, workload.job) if workload.shaped else None
    bucket_mb = tuning.best_bucket_mb(run, workload.job, mbits, workload.buckets_mb) if BEST_BUCKET in contenders else 0

    def rounds(judged: bool) -> int:
        return run.rounds if judged else min(run.rounds, FEWER_ROUNDS)

    needed = {name for target in workload.targets for name in target.formula.needs}
    entrants = []
    for one in contenders:
        flags = ["--bucket-mb", str(bucket_mb)] if one is BEST_BUCKET else []
        turns = answers.schedule(rounds(one is DDP or one.name in needed), effort.steps)
        entrants.append(one.entrant(run, workload.job, turns, *flags))
    backends = ["gloo", *(["sennit"] if any(one.plan for one in contenders) else [])]
    parts = contest.program(run, "parts", workload.job, "--backends", *backends)
    entrants.append(Entrant("parts", parts, {}, [2] * rounds(targets.FORWARD in needed)))
    taken = contest.hold(run, mbits, entrants)

    series = []
    for one, entrant in zip(contenders, entrants, strict=False):
        answers.check_weights(one.name, taken[one.name], taken[DDP.name])
        note = f"{bucket_mb} MiB" if one is BEST_BUCKET else ""
        if one.plan:
            answers.check_overlap(one.name, taken[one.name], entrant.variables["SENNIT_PLAN"], workload.shaped)
            note = plan_note(taken[one.name])
        series += contender_series(one.name, taken[one.name], effort.steps, note)
    baseline = Series(targets.BASELINE, 0, [max(rank["baseline"] for rank in taken[DDP.name][0]) / MIB])
    return [*series, baseline, *parts_series(taken["parts"], mbits)]


def judge(workload: Workload, series: Sequence[Series]) -> list[Verdict]:
    verdicts = [target.verdict(series) for target in workload.targets]
    balance = targets.just(targets.COMMUNICATION).over(targets.COMPUTE).of(series)
    if workload.shaped and balance and not 1 / BALANCED <= balance.value <= BALANCED:
        return [replace(one, what=f"{one.what} (but C was {balance.value:.2f}x compute)") for one in verdicts]
    return verdicts


def cases(effort: Effort) -> list[Case]:
    return [
        Case(
            one.job if one.shaped else f"{one.job}-unshaped",
            one.title,
            "ms",
            partial(measure, one, effort),
            partial(judge, one),
            describe=table.describe,
        )
        for one in (*WORKLOADS, *(one.unshaped() for one in WORKLOADS))
    ]
