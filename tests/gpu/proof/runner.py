"""Runs steps one after another, and shares out the time so that steps that hang cannot starve the later ones."""

import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from proof.processes import Command, Process, Variables, wait_for

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
# The success of a step that only compiles, and so shows nothing about a GPU.
BUILT = "built"
# Beyond its share a step may take half of the time that no step has a claim to, up to this many seconds.
MOST_EXTRA = 120


class StepFailedError(Exception):
    pass


class StepSkippedError(Exception):
    pass


class Attempt:
    """One step's run: what it may do, and what it leaves for the report."""

    def __init__(self, folder: Path, environment: Variables, seconds: float) -> None:
        self.environment = environment
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self.folder = folder
        self.commands: list[str] = []
        self.figures: list[str] = []
        # Of the commands that ran last. Each call of `run` has a folder of its own, where they start.
        self.processes: list[Process] = []
        self.place = folder
        self._runs = 0

    def run(self, *commands: Command) -> str:
        """Runs them side by side, and returns their output. All must succeed."""
        self._runs += 1
        self.place = self.folder / str(self._runs)
        self.place.mkdir(parents=True)
        self.processes = []
        for number, command in enumerate(commands):
            self._note(command)
            try:
                self.processes.append(Process(command, self.environment, self.place / f"output-{number}.log"))
            except OSError as error:
                wait_for(self.processes, 0)
                raise StepFailedError(f"cannot start {command.words[0]}: {error.strerror}") from error
        return self._finish()

    def join(self, process: Process) -> str:
        """The same for a command that was started before the step."""
        self._note(process.command)
        self.processes = [process]
        self.place = process.log.parent
        return self._finish()

    @property
    def output(self) -> str:
        return "\n".join(process.output for process in self.processes)

    def _note(self, command: Command) -> None:
        if str(command) not in self.commands:
            self.commands.append(str(command))

    def _finish(self) -> str:
        status = wait_for(self.processes, self.deadline)
        if status is None:
            raise StepFailedError(f"it did not end within {self.seconds:.0f} s")
        if status < 0:
            raise StepFailedError(f"it was ended by signal {-status} ({signal.strsignal(-status)})")
        if status > 0:
            raise StepFailedError(f"it ended with status {status}")
        return self.output


@dataclass
class Step:
    name: str
    # The seconds that it gets even if every step before it hangs.
    share: float
    action: Callable[[Attempt], object]
    # Why it cannot run here, if that is known beforehand.
    obstacle: str = ""
    # A run that skips it is complete all the same.
    optional: bool = False
    # The earlier steps whose results it uses.
    needs: Sequence[str] = ()
    success: str = PASSED


@dataclass
class Result:
    name: str
    verdict: str
    reason: str = ""
    seconds: float = 0
    commands: list[str] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)  # of a failure


def try_step(step: Step, attempt: Attempt) -> Result:
    start = time.monotonic()
    result = Result(step.name, step.success, commands=attempt.commands, figures=attempt.figures)
    try:
        step.action(attempt)
    except StepSkippedError as skip:
        result.verdict, result.reason = SKIPPED, str(skip)
    except StepFailedError as failure:
        result.verdict, result.reason = FAILED, str(failure)
    except Exception as error:  # such as output of an unexpected form
        where = traceback.extract_tb(error.__traceback__)[-1]
        result.verdict, result.reason = FAILED, f"{error!r} at {Path(where.filename).name}:{where.lineno}"
    if result.verdict == FAILED:
        result.logs = sorted(attempt.place.glob("*.log"))
    result.seconds = time.monotonic() - start
    return result


def run_steps(steps: Sequence[Step], folder: Path, environment: Variables, deadline: float) -> Iterator[Result]:
    for index, step in enumerate(steps):
        if step.obstacle:
            yield Result(step.name, SKIPPED, step.obstacle)
            continue
        left = max(0.0, deadline - time.monotonic())
        shares = sum(each.share for each in steps[index:] if not each.obstacle)
        # When less is left than the shares add up to, all give up the same fraction.
        seconds = step.share + min((left - shares) / 2, MOST_EXTRA) if left >= shares else step.share * left / shares
        yield try_step(step, Attempt(folder / step.name, environment, seconds))
