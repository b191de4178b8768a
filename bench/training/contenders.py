"""The ways to run the one training script."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.case import Run
from bench.training import contest
from bench.training.referee import Entrant


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    flags: tuple[str, ...] = ()
    plan: str = ""  # SENNIT_PLAN; empty for plain DDP
    under_sennit_run: bool = False

    def entrant(self, run: Run, job: str, turns: Sequence[int], *flags: str) -> Entrant:
        command = contest.program(run, "train", job, *self.flags, *flags, *(["--report"] if self.plan else []))
        prefix = [str(run.build / "bin/sennit"), "run", "--"] if self.under_sennit_run else []
        variables = {"SENNIT_PLAN": self.plan, **run.settings} if self.plan else {}
        return Entrant(self.name, prefix + command, variables, list(turns))


EXPLICIT = ("--overlap", "--backend")

DDP = Contender("ddp", "DDP over Gloo")
BEST_BUCKET = Contender("best", "DDP, best bucket size")
SPLIT = Contender("split", "The split alone", (*EXPLICIT, "sennit"), "split")
EQUAL = Contender("equal", "Equal blocks by priority", (*EXPLICIT, "sennit"), "equal")
FULL = Contender("full", "The full plan, by `sennit run`", (), "auto", under_sennit_run=True)
IN_ORDER = Contender("in-order", "The full plan, in order", (*EXPLICIT, "sennit_in_order"), "auto")

CONTENDERS = {one.name: one for one in (DDP, BEST_BUCKET, SPLIT, EQUAL, FULL, IN_ORDER)}
