"""A rank's peak resident memory beyond the user's buffers. It hardly varies, so it is measured once."""

from collections.abc import Sequence

from bench import parsers
from bench.case import Case, Run
from bench.figures import Figure, Verdict, sizes_of
from bench.launch import require_memory
from bench.results import Series
from bench.sizes import GIB, MIB, name_size

RANKS = 2
SIZES = (128 * MIB, 2 * GIB)


def peak(run: Run, transport: str, size: int) -> Series:
    command = [run.program("memory"), "--size", str(size)]
    output = run.launcher.ranks(RANKS, command, {"SENNIT_TRANSPORT": transport, **run.settings})
    beyond = parsers.json_lines(output, "bytes_beyond_buffers")[0]["bytes_beyond_buffers"]
    return Series(transport, size, [beyond / MIB])


def measure(run: Run) -> list[Series]:
    require_memory(2 * RANKS * max(SIZES) + GIB)
    return [peak(run, transport, size) for transport in ("shm", "tcp") for size in SIZES]


def judge(series: Sequence[Series]) -> list[Verdict]:
    def verdict(size: int) -> Verdict:
        most = max(max(one.samples) for one in series if one.size == size)
        return Verdict(f"at {name_size(size)}, the larger of shm and tcp", Figure(most, most, most), "<", 64, " MiB")

    return [verdict(size) for size in sizes_of(series)]


CASES = [Case("memory", "Memory beyond the buffers, 2 ranks", "MiB", measure, judge)]
