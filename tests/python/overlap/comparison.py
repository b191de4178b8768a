"""Runs cases under plain DDP and under the layer, and compares them.

Starting and ending ranks costs more than most cases do, so cases with one set-up share their ranks.
"""

import faulthandler
import gc
import os
import pickle
import sys
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import access_habits  # noqa: F401
import gradient_habits  # noqa: F401
import model_habits  # noqa: F401
import optimizer_habits  # noqa: F401
import ranks
import torch
import torch.distributed as dist
import wrapper_habits  # noqa: F401
from job import HABITS, WARM_UP, Expect, Job

# On this link a step's transfers take several times as long as its compute, so a missing wait reads the wrong data.
SLOW = "100mbit"
CASES_PER_LAUNCH = 50
SECONDS_PER_CASE = 60
SECONDS_PER_FRESH_CASE = 240
TIGHT = 1e-8  # Adam magnifies the rounding of a gradient that should be zero to about a hundredth of this


@dataclass(frozen=True)
class Setup:
    size: int
    backend: str = "gloo"
    rate: str | None = None
    plan: str = "auto"
    overlapped: bool = True

    def __str__(self):
        link, plan = "slow" if self.rate else "fast", "" if self.plan == "auto" else f"-{self.plan}"
        return f"{self.backend}-{self.size}-{link}{plan}"

    @property
    def reference(self):
        return Setup(self.size, overlapped=False)


@dataclass
class Record:
    """What one rank made of one case."""

    seen: list
    steps: int
    reports: list
    warnings: set
    log: str = field(default="", repr=False)


def habits_of(case):
    return [HABITS[name] for name in case.split("+")]


def is_fresh(case):
    return any(habit.fresh for habit in habits_of(case))


def make_job(rank, size, case, overlapped=True, folder=None):
    job = Job(rank, size, overlapped, folder)
    for habit in habits_of(case):
        habit.install(job)
    return job


def play(rank, size, case, overlapped=True, folder=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job = make_job(rank, size, case, overlapped, folder)
        job.train()
    messages = {str(warning.message) for warning in caught if not issubclass(warning.category, ResourceWarning)}
    return Record(job.seen, job.steps, job.reports() if overlapped else [], messages)


def play_all(rank, size, cases, overlapped, folder):
    log = Path("/proc/self/fd/2")
    for number, case in enumerate(cases):
        faulthandler.dump_traceback_later(SECONDS_PER_FRESH_CASE if is_fresh(case) else SECONDS_PER_CASE, exit=True)
        os.truncate(2, 0)
        record = play(rank, size, case, overlapped, folder / str(number))
        gc.collect()
        dist.barrier()
        sys.stderr.flush()
        record.log = log.read_text(errors="replace")
        (folder / f"{number}.{rank}").write_bytes(pickle.dumps(record))
    faulthandler.cancel_dump_traceback_later()


class Runs:
    """Gives the ranks' records of a case. It runs others that will be asked for along with it."""

    def __init__(self, wanted):
        wanted = [(case, each) for case, setup in wanted for each in (setup.reference, setup)]
        self._waiting = list(dict.fromkeys(wanted))
        self._done = {}  # the records, or the text of a failure

    def records(self, case, setup):
        if (case, setup) not in self._done:
            others = [other for other, its_setup in self._waiting if its_setup == setup and other != case]
            shared = [] if is_fresh(case) else [other for other in others if not is_fresh(other)]
            self._launch([case, *shared][:CASES_PER_LAUNCH], setup)
            self._waiting = [key for key in self._waiting if key not in self._done]
        result = self._done[case, setup]
        assert not isinstance(result, str), f"{'The layer' if setup.overlapped else 'Plain DDP'} failed:\n{result}"
        return result

    def _launch(self, cases, setup):
        """After a failure, the cases that had not begun stay waiting."""
        with tempfile.TemporaryDirectory(prefix="sennit-cases-") as name:
            folder = Path(name)
            options = {"backend": setup.backend, "rate": setup.rate, "deadline": 280, "after_failure": 3}
            env = {"SENNIT_PLAN": setup.plan, "SENNIT_LOG": "warn"}
            outcomes = ranks.launch(play_all, setup.size, cases, setup.overlapped, folder, env=env, **options)
            for number, case in enumerate(cases):
                files = [folder / f"{number}.{rank}" for rank in range(setup.size)]
                ended_badly = number == len(cases) - 1 and not all(outcome.ok for outcome in outcomes)
                if ended_badly or not all(file.exists() for file in files):
                    self._done[case, setup] = "\n".join(map(str, outcomes))
                    return
                self._done[case, setup] = [pickle.loads(file.read_bytes()) for file in files]


def largest_finite(value):
    """Zero for whole numbers, which are never rounded."""
    value = torch.as_tensor(value)
    inexact = value.is_floating_point() or value.is_complex()
    return value.abs().nan_to_num(0, 0, 0).max().item() if inexact and value.numel() else 0


def assert_same(ours, theirs, tolerance, where):
    if isinstance(theirs, dict):
        assert isinstance(ours, dict) and ours.keys() == theirs.keys(), f"{where}: {ours!r:.300} for {theirs!r:.300}"
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{where}, {key}")
    elif isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), f"{where}: {ours!r:.300} for {theirs!r:.300}"
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, tolerance, f"{where}, {index}")
    elif isinstance(theirs, torch.Tensor | float):
        assert type(ours) is type(theirs), f"{where}: {ours!r:.300} for {theirs!r:.300}"
        # Rounding errors go with the largest elements of a tensor.
        largest = max(largest_finite(theirs), 0.01)
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance * largest, equal_nan=True, msg=lambda text: f"{where}: {text}"
        )
    else:
        assert ours == theirs, f"{where}: {ours!r:.300} for {theirs!r:.300}"


def final_weights(record):
    return next(value for name, value in reversed(record.seen) if name.startswith("weights"))


def same_bits(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


def assert_same_results(case, ours, theirs):
    # A sum of two has no order.
    tolerance = max(TIGHT, *(habit.tolerance if len(ours) > 2 else 0 for habit in habits_of(case)))
    for rank, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        for (our_name, our_value), (name, value) in zip(our.seen, their.seen, strict=False):
            assert our_name == name, f"rank {rank} saw {our_name} in place of {name}"
            assert_same(our_value, value, tolerance, f"rank {rank}, {name}")
        assert len(our.seen) == len(their.seen)
        assert our.warnings <= their.warnings, f"rank {rank} got new warnings: {our.warnings - their.warnings}"
        if same_bits(final_weights(their), final_weights(theirs[0])):
            assert same_bits(final_weights(our), final_weights(ours[0])), f"rank {rank} has drifted from rank 0"


def expectation(case):
    expected = max(habit.expect for habit in habits_of(case))
    if "scaler" in case.split("+") and ("clip" in case or "log_norms" in case):
        return max(expected, Expect.ANY)  # clipping before unscaling is a mistake, and need not be fast
    return max(expected, Expect.SOME) if "+" in case else expected


def assert_as_expected(case, records):
    expected = expectation(case)
    for rank, record in enumerate(records):
        for report in record.reports:
            where = f"rank {rank} reports {report}"
            reasons = report["reasons"]
            assert len(set(reasons)) == len(reasons), where
            assert all(record.log.count(reason) <= len(record.reports) for reason in reasons), record.log
            assert report["active"] or reasons, where
            if expected <= Expect.SOME:
                updates = report["trained"] * (record.steps - WARM_UP)
                assert report["deferred_updates"] >= (updates / 2 if expected == Expect.MOST else 1), where
            if expected >= Expect.SAYS_WHY:
                assert reasons, where
                assert len(records) == 1 or all(reason in record.log for reason in reasons), record.log
            if expected == Expect.HANDS_BACK:
                assert not report["active"], where
