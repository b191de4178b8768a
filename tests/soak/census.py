"""What a process holds, and whether that grows."""

import os
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

Census = dict[str, float]

MEMORY, DESCRIPTORS, THREADS = "KiB of memory", "descriptors", "threads"
# Pools fill as rarer cases come up, streams are lost and dialled again, and a stranger may be waiting.
ALLOWED_GROWTH = {MEMORY: 4096, DESCRIPTORS: 3, THREADS: 0}
LEAST_CENSUSES = 8


def take_census(pid: int) -> Census:
    """Memory is what is resident or swapped out, less code, which the kernel drops and reads again at will."""
    status = dict(re.findall(r"^(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE))
    return {
        MEMORY: sum(int(status[name]) for name in ("RssAnon", "RssShmem", "VmSwap")),
        DESCRIPTORS: len(os.listdir(f"/proc/{pid}/fd")),
        THREADS: int(status["Threads"]),
    }


def early_and_late(history: Sequence[Census], what: str) -> tuple[float, float]:
    """The medians of the second and the last quarter. The first is the warm-up."""
    values, quarter = [census[what] for census in history], len(history) // 4
    return statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])


def growths(history: Sequence[Census]) -> list[str]:
    levels = {what: early_and_late(history, what) for what in ALLOWED_GROWTH}
    return [
        f"from {early:.0f} to {late:.0f} {what}"
        for what, (early, late) in levels.items()
        if late - early > ALLOWED_GROWTH[what]
    ]
