"""The CPU's work for a 512 KiB message on NCCL's net path, over a fake libibverbs that moves no payload."""

import shutil
import tempfile
from collections.abc import Sequence

from bench import parsers
from bench.case import Case, Run
from bench.figures import Verdict, figure
from bench.results import Series
from bench.sizes import KIB

SIZE = 512 * KIB
SENDER, RECEIVER, BOTH = "CPU of the sender (µs)", "CPU of the receiver (µs)", "CPU of both (µs)"
PLACED = "written from buffer to buffer (bytes)"
NAMES = {
    "sender_us": SENDER,
    "receiver_us": RECEIVER,
    "both_us": BOTH,
    "placed_bytes": PLACED,
    "ring_bytes": "headers and grants (bytes)",
    "posts": "calls of `ibv_post_send`",
    "signalled": "signalled requests",
}


def measure(run: Run) -> list[Series]:
    plugin = run.plugin["NCCL_NET_PLUGIN"]
    with tempfile.TemporaryDirectory(dir=run.build) as folder:
        command = [run.program("verbs_cost"), "--sender", plugin, "--receiver", shutil.copy(plugin, folder)]
        outputs = [
            run.launcher.ranks(1, command, {"SENNIT_TRANSPORT": "verbs", **run.settings}) for _ in range(run.rounds)
        ]
    rows = [parsers.json_lines(output, *NAMES)[0] for output in outputs]
    return [Series(name, SIZE, [row[key] for row in rows]) for key, name in NAMES.items()]


def judge(series: Sequence[Series]) -> list[Verdict]:
    def time_of(what: str, name: str) -> Verdict:
        return Verdict(what, figure(series, lambda values: values[name, SIZE]), "<", 2, " µs")

    copied = figure(series, lambda values: max(0, SIZE - values[PLACED, SIZE]))
    return [
        time_of("CPU of the sender", SENDER),
        time_of("CPU of the receiver", RECEIVER),
        time_of("CPU of both", BOTH),
        Verdict("payload that the CPU copied", copied, "<=", 0, " B"),
    ]


CASES = [Case("verbs-cost", "A 512 KiB message over fake verbs", "", measure, judge)]
