"""The sum on the path that this processor chooses, against memcpy."""

from collections.abc import Sequence

from bench import parsers
from bench.case import Case, Run
from bench.figures import Verdict, figure
from bench.results import FailedError, Series
from bench.sizes import MIB

SIZE = 256 * MIB
TYPES = 3  # float, half and bfloat16
MEMCPY = "memcpy beside "


def read(output: str, rounds: int) -> list[Series]:
    series: dict[str, Series] = {}
    for row in parsers.json_lines(output, "case", "path", "chosen", "kernel_gbps", "memcpy_gbps"):
        if row["chosen"]:
            name, copy = row["case"], MEMCPY + row["case"]
            series.setdefault(name, Series(name, SIZE, note=row["path"])).samples.append(row["kernel_gbps"])
            series.setdefault(copy, Series(copy, SIZE)).samples.append(row["memcpy_gbps"])
    if len(series) < 2 * TYPES or any(len(one.samples) != rounds for one in series.values()):
        raise FailedError(f"kernels did not print {rounds} rounds for {TYPES} types on its chosen path")
    return list(series.values())


def measure(run: Run) -> list[Series]:
    command = [run.program("kernels"), "--rounds", str(run.rounds), "--bytes", str(SIZE)]
    return read(run.launcher.alone(command, {}), run.rounds)


def judge(series: Sequence[Series]) -> list[Verdict]:
    def verdict(name: str) -> Verdict:
        share = figure(series, lambda rates: 100 * rates[name, SIZE] / rates[MEMCPY + name, SIZE])
        return Verdict(f"{name}, of memcpy's traffic", share, ">=", 90, "%")

    return [verdict(one.name) for one in series if not one.name.startswith(MEMCPY)]


CASES = [Case("kernels", "Kernels beyond the cache", "GB/s read and written", measure, judge)]
