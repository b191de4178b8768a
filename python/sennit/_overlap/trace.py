"""SENNIT_TRACE: a timeline in Chrome's JSON format, which the ranks of a host write to one file."""

import contextlib
import fcntl
import functools
import json
import math
import os
import stat
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from sennit import _settings

# Each kind of span has its row in the viewer.
ROWS = {
    **dict.fromkeys(("forward", "backward", "update", "wait"), "compute"),
    "reduce_scatter": "reduce-scatter",
    "all_gather": "all-gather",
    "all_reduce": "all-reduce",
    "control": "control",
}
ROW_NUMBERS = {row: number for number, row in enumerate(dict.fromkeys(ROWS.values()))}

# Two bytes of the file serve as locks: every writer shares the first, and the one that is writing holds the second.
# plugin/trace/file.cc follows the same rules.
IN_USE, WRITING = 0, 1
ENDING = b"\n]\n"
PATIENCE = 5  # seconds, for another writer

Label = TypeVar("Label")


def without_queueing(transfers: list[tuple[float, float, Label]]) -> Iterator[tuple[float, float, Label]]:
    """Only a transfer's launch and end are known. Each moment goes to the one in flight that ends first."""
    unclaimed: list[tuple[float, float]] = []
    last_end = -math.inf
    for launch, end, label in sorted(transfers, key=lambda transfer: transfer[1]):
        unclaimed.append((last_end, end))
        last_end = end
        while unclaimed and unclaimed[-1][1] > launch:
            start, stop = unclaimed.pop()
            yield max(start, launch), stop, label
            if start < launch:
                unclaimed.append((start, launch))


class Trace:
    """The file is whole JSON after every `write`, so a job that is killed leaves a usable one.

    Trouble with the file ends the trace with a warning, and the job goes on.
    """

    def __init__(self, path: str, rank: int) -> None:
        self._path = path
        self._rank = rank
        self._to_wall_clock = time.time() - time.monotonic()
        self._events = [self._label("process_name", 0, f"rank {rank}")]
        self._events += [self._label("thread_name", number, row) for row, number in ROW_NUMBERS.items()]
        self._broken = False
        with self._ending_on_error():
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK, 0o666)
            if not stat.S_ISREG(os.fstat(self._file).st_mode):
                raise OSError("it is not a regular file")
            with self._turn():
                if self._try_lock(IN_USE):  # or another rank has begun the file
                    os.ftruncate(self._file, 0)
                fcntl.lockf(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, IN_USE)
        self.write()

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._broken = True
            cause = error.strerror or error
            _settings.log("warn", f"SENNIT_TRACE={self._path!r} ends here: {cause}; name another file")

    def _try_lock(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        deadline = time.monotonic() + PATIENCE
        while not self._try_lock(WRITING):
            if time.monotonic() > deadline:
                raise OSError(f"another writer has held it for {PATIENCE} s")
            time.sleep(0.0005)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, WRITING)

    def _label(self, what: str, row: int, name: str) -> dict[str, Any]:
        return {"ph": "M", "name": what, "pid": self._rank, "tid": row, "args": {"name": name}}

    def span(self, kind: str, start: float, end: float, name: str = "", **details: object) -> None:
        """The times are those of time.monotonic()."""
        self._events.append(
            {
                "ph": "X",
                "cat": kind,
                "name": name or kind,
                "pid": self._rank,
                "tid": ROW_NUMBERS[ROWS[kind]],
                "ts": round((start + self._to_wall_clock) * 1e6),
                "dur": max(round((end - start) * 1e6) - 1, 0),  # so that rounding never makes neighbours overlap
                "args": details,
            }
        )

    def write(self) -> None:
        events, self._events = self._events, []
        if not events or self._broken:
            return
        text = ",\n".join(map(json.dumps, events)).encode() + ENDING
        with self._ending_on_error(), self._turn():
            size = os.fstat(self._file).st_size
            offset = max(size - len(ENDING), 0)
            try:
                self._write_at((b",\n" if offset else b"[\n") + text, offset)
            except OSError:
                os.ftruncate(self._file, size)
                if offset:
                    self._write_at(ENDING, offset)
                raise

    def _write_at(self, text: bytes, offset: int) -> None:
        while text:
            written = os.pwrite(self._file, text, offset)
            text, offset = text[written:], offset + written


@functools.cache
def open_trace(path: str, rank: int) -> Trace:
    """A process's models share one, since closing a file drops all of the process's locks on it."""
    return Trace(path, rank)
