"""What it costs to start 8 to 64 ranks on this host, beside Gloo, and where that leads at 1,024."""

import statistics
import time
from collections.abc import Sequence

from bench import parsers, report
from bench.case import Case, Run
from bench.figures import Verdict
from bench.launch import SCRATCH
from bench.race import in_turn
from bench.results import FailedError, Series
from bench.sizes import KIB, MIB

# A series' size is a count of ranks.
COUNTS, PROJECTED = (8, 16, 32, 64), 1024
FIRST_OPERATION = 4 * KIB
TARGET_SECONDS = 5

SHM, TCP, ALL_PAIRS, GLOO = "sennit, shared memory", "sennit, TCP", "sennit, TCP, all pairs", "Gloo, TCP"
SETTINGS = {
    SHM: {},
    TCP: {"SENNIT_TRANSPORT": "tcp"},
    # Links are made on first use, so the most that a job can need is that every rank sends to every other.
    ALL_PAIRS: {"SENNIT_TRANSPORT": "tcp", "SENNIT_ALGORITHM": "one-shot"},
}
CONTENDERS = (*SETTINGS, GLOO)

START, CPU, MOST_CPU = "start-up (s)", "CPU per rank (ms)", "CPU of the busiest rank (ms)"
SOCKETS, MOST_SOCKETS = "sockets per rank", "sockets of the busiest rank"
MEMORY, MOST_MEMORY = "memory per rank (MiB)", "memory of the busiest rank (MiB)"
QUANTITIES = (START, CPU, MOST_CPU, SOCKETS, MOST_SOCKETS, MEMORY, MOST_MEMORY)


def read(output: str, count: int, launched: float) -> dict[str, float]:
    rows = parsers.json_lines(output, "ready", "cpu_seconds", "sockets", "bytes")
    if len(rows) != count:
        raise FailedError(f"{len(rows)} of {count} ranks reported their start")
    found = {START: max(row["ready"] for row in rows) - launched}
    for mean, most, key, unit in (
        (CPU, MOST_CPU, "cpu_seconds", 1e-3),
        (SOCKETS, MOST_SOCKETS, "sockets", 1),
        (MEMORY, MOST_MEMORY, "bytes", MIB),
    ):
        values = [row[key] / unit for row in rows]
        found |= {mean: statistics.mean(values), most: max(values)}
    return found


def start(run: Run, contender: str, count: int) -> dict[str, float]:
    if contender == GLOO:
        command, variables = [run.program("sweep_gloo"), "--meeting", SCRATCH], {}
    else:
        command, variables = [run.program("sweep_sennit")], {**SETTINGS[contender], **run.settings}
    launched = time.monotonic()
    output = run.launcher.ranks(count, [*command, "--start-up", "--sizes", str(FIRST_OPERATION)], variables)
    return read(output, count, launched)


def measure(run: Run) -> list[Series]:
    series: dict[tuple[str, int], Series] = {}
    for contender in in_turn(CONTENDERS, run.rounds):
        for count in COUNTS:
            for quantity, value in start(run, contender, count).items():
                name = f"{contender}: {quantity}"
                series.setdefault((name, count), Series(name, count)).samples.append(value)
    return list(series.values())


def project(quantity: str, medians: Sequence[float]) -> float:
    """A rank's share follows the straight line that fits best, but does not fall. The ranks share this host's CPUs, so
    its share of the start-up time is that time over the count."""
    sharing = quantity == START
    shares = [median / count if sharing else median for median, count in zip(medians, COUNTS, strict=True)]
    slope, intercept = statistics.linear_regression(COUNTS, shares)
    return max(slope * PROJECTED + intercept, shares[-1]) * (PROJECTED if sharing else 1)


def describe(series: Sequence[Series]) -> str:
    medians = {(one.name, one.size): statistics.median(one.samples) for one in series}
    rows = [["Figure", "Contender", *(f"{count} ranks" for count in COUNTS), f"{PROJECTED:,}, extrapolated"]]
    for quantity in QUANTITIES:
        for contender in CONTENDERS:
            values = [medians[f"{contender}: {quantity}", count] for count in COUNTS]
            rows.append([quantity, contender, *map(report.number, [*values, project(quantity, values)])])
    return report.table(rows)


def judge(series: Sequence[Series]) -> list[Verdict]:
    largest = {one.name: report.median_of(one) for one in series if one.size == COUNTS[-1]}
    return [
        Verdict(f"{COUNTS[-1]} ranks, {contender}", largest[f"{contender}: {START}"], "<", TARGET_SECONDS, " s")
        for contender in SETTINGS
    ]


CASES = [Case("scale", "Start-up on one host", "", measure, judge, describe=describe)]
