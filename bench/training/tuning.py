"""What is found before the rounds: the rate at which communication equals compute, and DDP's best bucket size."""

import json
from collections.abc import Callable, Sequence

from bench.case import Run
from bench.training import contest
from bench.training.referee import Entrant

TCP_PAYLOAD = 1448 / 1514  # of a full Ethernet frame


def balanced_mbits(gradient_bytes: int, compute_seconds: float) -> int:
    """Between two ranks, an all-reduce sends its bytes once in each direction."""
    return round(gradient_bytes * 8 / TCP_PAYLOAD / compute_seconds / 1e6)


def remembered(run: Run, name: str, find: Callable[[], int]) -> int:
    record = contest.folder(run) / "settings" / f"{name}.json"
    if not (run.reuse_settings and record.exists()):
        record.parent.mkdir(exist_ok=True)
        record.write_text(json.dumps(find()) + "\n")
    return int(json.loads(record.read_text()))


def link_mbits(run: Run, job: str) -> int:
    def calibrate() -> int:
        [turn] = contest.hold(run, None, [Entrant("parts", contest.program(run, "parts", job), {}, [5])])["parts"]
        compute = max(rank["forward"] + rank["backward"] + rank["update"] for rank in turn)
        return balanced_mbits(turn[0]["bytes"], compute)

    return remembered(run, f"{job}-mbits", calibrate)


def best_bucket_mb(run: Run, job: str, mbits: int | None, sizes: Sequence[int]) -> int:
    def sweep() -> int:
        entrant = Entrant("buckets", contest.program(run, "buckets", job), {}, list(sizes))
        seconds = [max(rank["seconds"] for rank in turn) for turn in contest.hold(run, mbits, [entrant])["buckets"]]
        return sizes[seconds.index(min(seconds))]

    return remembered(run, f"{run.case}-bucket-mb", sweep)
