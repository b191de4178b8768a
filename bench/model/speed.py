"""How long `sennit predict` takes for a large job."""

import json
import random
import resource
from collections.abc import Sequence

from bench import report
from bench.case import Case, Run
from bench.figures import Verdict
from bench.launch import ROOT
from bench.results import Series

TENSORS, RANKS = 1000, 4096


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(run: Run) -> list[Series]:
    sizes = random.Random(0).choices([4096 << power for power in range(11)], k=TENSORS)
    tensors = [
        {"type": "float32", "bytes": size, "used_s": place / TENSORS, "ready_s": 2 - 2 * place / TENSORS}
        for place, size in enumerate(sizes)
    ]
    stored = json.loads((ROOT / "tests/cli/profile-version-1.json").read_text())
    path = run.build / "bench/model/large-profile.json"
    command = [str(run.build / "bin/sennit"), "predict", str(path), "--ranks", str(RANKS), "--bandwidth", "10gbit"]
    series = [Series(device, 0) for device in ("cpu", "cuda")]
    for one in series:
        path.write_text(json.dumps(stored | {"device": one.name, "forward_s": 1, "backward_s": 2, "tensors": tensors}))
        for _ in range(run.rounds):
            before = processor_seconds()
            run.launcher.alone(command, {})
            one.samples.append(1e3 * (processor_seconds() - before))
    return series


def judge(series: Sequence[Series]) -> list[Verdict]:
    return [Verdict(f"a {one.name} profile", report.median_of(one), "<", 1000, " ms") for one in series]


def describe(series: Sequence[Series]) -> str:
    rows = [[one.name, report.with_spread(report.median_of(one))] for one in series]
    return report.table([["Device", "Median (range of rounds)"], *rows])


TITLE = f"Predicting {TENSORS:,} tensors on {RANKS:,} ranks"
CASES = [Case("speed", TITLE, "ms of CPU time", measure, judge, describe=describe)]
