"""The ranks of bench/programs/rounds.cc, or of a program that reports and stops as it does, watched from outside."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.results import FailedError

PATIENCE_SECONDS = 60
POLL_SECONDS = 0.02
LOG_LINES_SHOWN = 12


@dataclass(frozen=True)
class Round:
    ended: float  # on the clock of time.monotonic
    bytes: int


class Job:
    """Every wait raises FailedError if a rank ends, as it does on a wrong sum, or if it seems to be a hang."""

    def __init__(self, commands: Sequence[Sequence[str]]) -> None:
        self.rounds: list[Round] = []
        self._unparsed = b""
        self._logs = [tempfile.TemporaryFile() for _ in commands]  # noqa: SIM115
        self._reports, reports = os.pipe()
        stop, self._stop = os.pipe()
        self._ranks = [
            subprocess.Popen(command, stdin=stop, stdout=reports, stderr=log)
            for command, log in zip(commands, self._logs, strict=True)
        ]
        os.close(reports)
        os.close(stop)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._ranks]

    def wait_until(self, ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            if time.monotonic() > deadline:
                raise FailedError(f"waited {PATIENCE_SECONDS} s for {what}")
            self.run_for(POLL_SECONDS)

    def run_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            self.read_reports()
            for rank, process in enumerate(self._ranks):
                if process.poll() is not None:
                    self._await_last_words()
                    raise FailedError(f"rank {rank} ended early, with status {process.returncode}")

    def _await_last_words(self) -> None:
        """The rank that knows the cause may not be the first to end."""
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and any(process.poll() is None for process in self._ranks):
            time.sleep(POLL_SECONDS)

    def read_reports(self) -> None:
        while select.select([self._reports], [], [], 0)[0] and (more := os.read(self._reports, 1 << 16)):
            *lines, self._unparsed = (self._unparsed + more).split(b"\n")
            self.rounds += [Round(**json.loads(line)) for line in lines]

    def finish(self) -> None:
        os.close(self._stop)
        for rank, process in enumerate(self._ranks):
            try:
                if process.wait(PATIENCE_SECONDS) != 0:
                    raise FailedError(f"rank {rank} ended with status {process.returncode}")
            except subprocess.TimeoutExpired:
                raise FailedError(f"waited {PATIENCE_SECONDS} s for rank {rank} to end") from None

    def kill(self) -> None:
        for process in self._ranks:
            process.kill()
            process.wait()

    def last_words(self) -> str:
        lines = []
        for rank, log in enumerate(self._logs):
            log.seek(0)
            said = log.read().decode(errors="replace").splitlines()
            lines += [f"rank {rank}: {line}" for line in said[-LOG_LINES_SHOWN:]]
        return "\n".join(lines)
