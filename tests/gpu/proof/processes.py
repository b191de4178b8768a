"""Starts commands in process groups of their own, and ends them at a deadline."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

Variables = dict[str, str]

POLL = 0.02
# How long the other ranks get to say what they saw, once one has failed.
GRACE = 3


@dataclass
class Command:
    words: Sequence[str | Path]
    # Added to the environment. These are the only variables that a report shows.
    variables: Variables = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        return " ".join([*settings, shlex.join(map(str, self.words))])


class Process:
    """Runs in the folder of its log. That is a file, since a child that outlives its parent would hold a pipe open."""

    def __init__(self, command: Command, environment: Variables, log: Path) -> None:
        self.command = command
        self.log = log
        self._stopped = False
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command.words,
                cwd=log.parent,
                env=environment | command.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=os.setpgrp,
            )

    @property
    def status(self) -> int | None:
        return self._child.poll()

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self) -> None:
        """SIGABRT makes Python print where it hangs. A process that is stuck in the driver is left behind."""
        if self._stopped:
            return
        self._stopped = True
        for number in (signal.SIGABRT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(0.5)


def wait_for(processes: Sequence[Process], deadline: float) -> int | None:
    """Returns the first status other than 0, or None at the deadline. Whatever is left is ended."""
    failure = 0
    try:
        while True:
            statuses = [process.status for process in processes]
            if not failure and (failure := next(filter(None, statuses), 0)):
                deadline = min(deadline, time.monotonic() + GRACE)
            if None not in statuses:
                return failure
            if time.monotonic() >= deadline:
                return failure or None
            time.sleep(POLL)
    finally:
        for process in processes:
            process.stop()
