"""An urgent 64 KiB all-reduce every 20 ms, during 64 MiB ones on 4 hosts at 1 Gbit/s."""

import math
from collections.abc import Sequence
from functools import partial

from bench import parsers
from bench.case import Case, Run
from bench.cases import link
from bench.figures import Figure, Verdict, percentile
from bench.race import in_turn
from bench.results import Series
from bench.sizes import KIB

HOSTS, SIZE = 4, 64 * KIB
LEAST_SAMPLES = 300
TICKS_PER_BULK_OPERATION = 40  # at least: the link needs 805 ms for one

P99, FILL = "urgent, 99th percentile (ms)", "both kinds of payload (Mbit/s)"
PLAIN_P99, PLAIN_FILL = f"without priority: {P99}", f"without priority: {FILL}"


def measure_mix(run: Run, priority: int, operations: int, p99: Series, fill: Series) -> None:
    command = [run.program("urgent"), "--priority", str(priority), "--bulk-operations", str(operations)]
    output = run.launcher.hosts(HOSTS, link.LINKS, command, run.settings)
    row = parsers.json_lines(output, "seconds", "payload_bytes", "urgent_ms")[0]
    p99.samples.append(percentile(row["urgent_ms"], 99))
    p99.pooled += row["urgent_ms"]
    fill.samples.append(link.bus_mbits(row["payload_bytes"], row["seconds"] * 1e6, HOSTS))


def measure_limit(run: Run, limit: Series) -> None:
    limit.samples.append(link.copy_mbits(link.socket_copy(run, HOSTS).run([link.SIZE], False)[link.SIZE].us))


def measure(run: Run) -> list[Series]:
    series = {name: Series(name, SIZE) for name in (P99, FILL, PLAIN_P99, PLAIN_FILL, link.TCP)}
    series[link.TCP].note = "Mbit/s"
    operations = max(3, math.ceil(LEAST_SAMPLES / run.rounds / TICKS_PER_BULK_OPERATION))
    steps = [
        partial(measure_mix, run, 1, operations, series[P99], series[FILL]),
        partial(measure_mix, run, 0, 2, series[PLAIN_P99], series[PLAIN_FILL]),
        partial(measure_limit, run, series[link.TCP]),
    ]
    for step in in_turn(steps, run.rounds):
        step()
    return list(series.values())


def judge(series: Sequence[Series]) -> list[Verdict]:
    urgent = next(one for one in series if one.name == P99)
    p99 = Figure(percentile(urgent.pooled, 99), min(urgent.samples), max(urgent.samples))
    too_few = "too few samples" if len(urgent.pooled) < LEAST_SAMPLES else ""
    return [
        Verdict(f"99th percentile of {len(urgent.pooled)}", p99, "<=", 15, " ms", too_few),
        Verdict("payload, of what TCP carries", link.share_of_tcp(series, FILL), ">=", 90, "%"),
    ]


CASES = [Case("urgent", "Urgent among bulk, 4 hosts at 1 Gbit/s", "", measure, judge)]
