"""Reads what the programs print. Anything wrong, missing or unexpected is a failure."""

import json
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.results import FailedError


@dataclass(frozen=True)
class Timing:
    us: float
    algorithm: str = ""


def json_lines(output: str, *keys: str) -> list[dict[str, Any]]:
    """The lines that are JSON objects: at least one, each with these keys."""
    try:
        rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    except ValueError as error:
        raise FailedError(f"a line of results is not JSON: {error}") from error
    if not rows or any(key not in row for row in rows for key in keys):
        raise FailedError(f"expected lines of JSON with {', '.join(keys)}, but got {output[-200:]!r}")
    return rows


def complete(timings: dict[int, Timing], sizes: Sequence[int]) -> dict[int, Timing]:
    missing = [size for size in sizes if size not in timings or not timings[size].us > 0]
    if missing:
        raise FailedError(f"no time was printed for the sizes {missing}")
    return {size: timings[size] for size in sizes}


def sweep(output: str, sizes: Sequence[int]) -> dict[int, Timing]:
    return complete({row["bytes"]: Timing(row["us"]) for row in json_lines(output, "bytes", "us")}, sizes)


def perf(output: str, sizes: Sequence[int]) -> dict[int, Timing]:
    """The out-of-place times in all_reduce_perf's table."""
    timings = {}
    for fields in map(str.split, output.splitlines()):
        if len(fields) == 13 and fields[0].isdigit():
            if fields[8] != "0" or fields[12] != "0":
                raise FailedError(f"WRONG or unchecked result: {' '.join(fields)}")
            timings[int(fields[0])] = Timing(float(fields[5]))
    return complete(timings, sizes)


def nccl_on_cpu(output: str, sizes: Sequence[int]) -> dict[int, Timing]:
    """For each size, the median of its lines: there is one per repeat and per reporting rank."""
    lines: dict[int, list[Timing]] = {}
    for size, algorithm, us, check in re.findall(r"(\d+) B +(\S.*?) +([0-9.]+) us +(\w+)", output):
        if check != "ok":
            raise FailedError(f"WRONG result at {size} bytes with {algorithm}")
        lines.setdefault(int(size), []).append(Timing(float(us), algorithm))
    timings = {
        size: Timing(statistics.median(one.us for one in found), " ".join(sorted({one.algorithm for one in found})))
        for size, found in lines.items()
    }
    return complete(timings, sizes)
