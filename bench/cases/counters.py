"""What the counters of `sennit top` add to an all-reduce: the library beside a build of it that does not count."""

import random
import shutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bench import parsers, report
from bench.case import Case, Run
from bench.figures import Verdict
from bench.results import Series
from bench.sizes import KIB, name_size

TRANSPORTS = ("shm", "tcp")
# The smallest message has the most frames for its time.
SIZES = (8, 64 * KIB)
# Where a process's memory happens to lie moves its times by more than the counters do, so many are started.
STARTS_PER_ROUND, TURNS = 18, 40
TARGET_PERCENT = 1

# The control is a second copy of the build that does not count, so all that it shows is the method's error.
UNCOUNTED, COUNTED, CONTROL = "without counters (µs)", "cost of the counters (%)", "control (%)"


def one_start(run: Run, transport: str, libraries: dict[str, Path]) -> dict[tuple[str, int], float]:
    names = random.sample(list(libraries), len(libraries))  # the order of loading must favour none
    command = [run.program("duel"), "--bind", "--libraries", ":".join(str(libraries[name]) for name in names)]
    command += ["--turns", str(TURNS), "--sizes", *map(str, SIZES)]
    output = run.launcher.ranks(2, command, {"SENNIT_TRANSPORT": transport, **run.settings})
    rows = {
        (names[row["library"]], row["bytes"]): row
        for row in parsers.json_lines(output, "library", "bytes", "us", "over_first")
    }
    return {
        (name, size): row["us"]
        if name == UNCOUNTED
        else 100 * (row["over_first"] / rows[UNCOUNTED, size]["over_first"] - 1)
        for (name, size), row in rows.items()
    }


def measure(run: Run) -> list[Series]:
    series = {
        (transport, name, size): Series(f"{transport}, {name}", size)
        for transport in TRANSPORTS
        for name in (UNCOUNTED, COUNTED, CONTROL)
        for size in SIZES
    }
    uncounted = run.program("libuncounted.so")
    files = {UNCOUNTED: uncounted, COUNTED: run.plugin["NCCL_NET_PLUGIN"], CONTROL: uncounted}
    for _ in range(run.rounds):
        found = defaultdict(list)
        for _ in range(STARTS_PER_ROUND):
            with tempfile.TemporaryDirectory(dir=run.build) as folder:
                copies = {name: Path(shutil.copy(files[name], f"{folder}/{n}.so")) for n, name in enumerate(files)}
                for transport in TRANSPORTS:
                    for (name, size), value in one_start(run, transport, copies).items():
                        found[transport, name, size].append(value)
        for key, values in found.items():
            series[key].samples.append(statistics.median(values))
    return list(series.values())


def judge(series: Sequence[Series]) -> list[Verdict]:
    figures = {(one.name, one.size): report.median_of(one) for one in series}

    def verdict(transport: str, size: int) -> Verdict:
        noisy = abs(figures[f"{transport}, {CONTROL}", size].value) >= TARGET_PERCENT
        cost = figures[f"{transport}, {COUNTED}", size]
        return Verdict(f"{transport} at {name_size(size)}", cost, "<", TARGET_PERCENT, "%", "too noisy to tell" * noisy)

    return [verdict(transport, size) for transport in TRANSPORTS for size in SIZES]


def describe(series: Sequence[Series]) -> str:
    cells = {(one.name, one.size): report.with_spread(report.median_of(one)) for one in series}
    names = (UNCOUNTED, COUNTED, CONTROL)
    rows = [
        [f"{transport} at {name_size(size)}", *(cells[f"{transport}, {name}", size] for name in names)]
        for transport in TRANSPORTS
        for size in SIZES
    ]
    return report.table([["All-reduce", *names], *rows])


CASES = [Case("counters", "Cost of the counters, 2 ranks", "", measure, judge, describe=describe)]
