"""The link's rate is halved in mid-run. The job that plans again, beside one that may not and one that started so."""

from collections.abc import Sequence

from bench.case import Case, Run
from bench.figures import Verdict, at_size, speed_up
from bench.model import trials
from bench.model.trials import DDP, ENGINES, Trial
from bench.race import in_turn
from bench.results import Series
from bench.training.referee import Turn

MBITS, SLEEP_MS = 32, 120  # communication takes under half as long as compute, and then nearly as long
BEFORE, AFTER, TIMED = 10, 20, 5  # steps
MOST_ROUNDS = 3
WITHIN = 1.05

FOLLOWING, STALE, FRESH = "Planning again", "Stale plan", "Fresh plan"


def replans_note(turns: Sequence[Turn]) -> str:
    runs = [[str(replan["step"] - BEFORE) for replan in turn[0]["report"]["replans"]] for turn in turns]
    return "new plans from these steps after the change: " + "; ".join(", ".join(run) or "none" for run in runs)


def measure(run: Run) -> list[Series]:
    chosen = {DDP: [Trial("DDP over Gloo", MBITS, SLEEP_MS, overlaps=False, halved_after=BEFORE)]}
    for backend, how in ENGINES.items():
        kinds = [
            Trial(f"{FOLLOWING}, {how}", MBITS, SLEEP_MS, halved_after=BEFORE),
            Trial(f"{STALE}, {how}", MBITS, SLEEP_MS, follows_drift=False, halved_after=BEFORE),
            Trial(f"{FRESH}, {how}", MBITS / 2, SLEEP_MS, follows_drift=False),
        ]
        chosen[backend] = list(in_turn(kinds, min(run.rounds, MOST_ROUNDS)))
    return [
        trials.series_of(name, turns, TIMED, (replans_note if name.startswith(FOLLOWING) else trials.plan_note)(turns))
        for name, turns in trials.hold(run, chosen, BEFORE + AFTER, delay_ms=0).items()
    ]


def judge(series: Sequence[Series]) -> list[Verdict]:
    def verdict(how: str, kind: str, what: str, relation: str) -> Verdict:
        names = f"{FRESH}, {how}", f"{kind}, {how}"
        figure = at_size([one for one in series if one.name in names], speed_up(*names), 0)
        return Verdict(f"{how}: {what}, of a fresh plan's", figure, relation, WITHIN)

    timed = f"time of steps {AFTER - TIMED + 1} to {AFTER}"
    return [
        verdict(how, *terms)
        for how in ENGINES.values()
        for terms in ((FOLLOWING, timed, "<="), (STALE, "the same with the stale plan", ">"))
    ]


CASES = [Case("drift", "The link's rate is halved", "ms", measure, judge, describe=trials.table)]
