"""What the arbiter costs a job that has no rival."""

import random
import shlex
import shutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence

from bench import parsers, report
from bench.case import Case, Run
from bench.figures import Figure, Verdict, figure
from bench.race import in_turn
from bench.results import Series
from bench.sharing.trial import OFF, ON, Job, run_together, settled_step_ms, size_for
from bench.sizes import KIB, name_size

JOB = Job(20, size_for(18), 40)
TARGET_PERCENT = 1

# Calls back to back on unshaped links show the arbiter's instructions. The method is that of bench/cases/counters.py.
SIZES = (8, 256 * KIB)
STARTS_PER_ROUND, TURNS = 10, 40
# About 0.25 s. The arbiter takes a tick or two to find that a job makes only tiny calls.
UNTIMED_TURNS = 400
CONTROL = "control"
SETTINGS = {OFF: "off", ON: "on", CONTROL: "off"}


def duel(run: Run) -> dict[tuple[str, int], float]:
    """The time with the arbiter off in µs, and how much longer the others take in percent."""
    orders = [random.sample(list(SETTINGS), len(SETTINGS)) for _ in range(STARTS_PER_ROUND)]
    with tempfile.TemporaryDirectory(dir=run.build) as folder:
        copies = [shutil.copy(run.plugin["NCCL_NET_PLUGIN"], f"{folder}/{n}.so") for n in range(len(SETTINGS))]
        command = [run.program("duel"), "--bind", "--libraries", ":".join(copies), "--turns", str(TURNS)]
        command += ["--untimed-turns", str(UNTIMED_TURNS), "--sizes", *map(str, SIZES), "--settings"]
        starts = [[*command, ":".join(f"SENNIT_ARBITER={SETTINGS[name]}" for name in order)] for order in orders]
        script = "\n".join(f"MASTER_PORT={29500 + n} {shlex.join(start)}" for n, start in enumerate(starts))
        output = run.launcher.hosts(2, [], ["sh", "-ec", script], run.settings)
    rows = iter(parsers.json_lines(output, "library", "bytes", "us", "over_first"))
    found = defaultdict(list)
    for order in orders:
        for size in SIZES:
            here = {name: next(rows) for name in order}
            found[OFF, size].append(here[OFF]["us"])
            for name in (ON, CONTROL):
                found[name, size].append(100 * (here[name]["over_first"] / here[OFF]["over_first"] - 1))
    return {key: statistics.median(values) for key, values in found.items()}


def measure(run: Run) -> list[Series]:
    series = {(name, JOB.size): Series(name, JOB.size) for name in (OFF, ON)}
    for name in in_turn([OFF, ON], run.rounds):
        series[name, JOB.size].samples.append(settled_step_ms(run_together(run, [JOB], name == ON)[0]))
    for _ in range(run.rounds):
        for key, value in duel(run).items():
            series.setdefault(key, Series(*key)).samples.append(value)
    return list(series.values())


def cost_to_steps(series: Sequence[Series]) -> Figure:
    return figure(series, lambda times: 100 * (times[ON, JOB.size] / times[OFF, JOB.size] - 1))


def judge(series: Sequence[Series]) -> list[Verdict]:
    medians = {(one.name, one.size): report.median_of(one) for one in series}
    verdicts = [Verdict("longer step than with the arbiter off", cost_to_steps(series), "<", TARGET_PERCENT, "%")]
    for size in SIZES:
        noisy = "too noisy to tell" * (abs(medians[CONTROL, size].value) >= TARGET_PERCENT)
        what = f"longer all-reduce of {name_size(size)}, unshaped"
        verdicts.append(Verdict(what, medians[ON, size], "<", TARGET_PERCENT, "%", noisy))
    return verdicts


def describe(series: Sequence[Series]) -> str:
    cells = {(one.name, one.size): report.with_spread(report.median_of(one)) for one in series}
    rows = [["", "Arbiter off", "On, longer by (%)", "Off again, longer by (%)"]]
    rows.append(["A step (ms)", cells[OFF, JOB.size], report.with_spread(cost_to_steps(series)), ""])
    rows += [[f"{name_size(size)}, unshaped (µs)", *(cells[name, size] for name in SETTINGS)] for size in SIZES]
    return report.table(rows)


CASES = [Case("alone", "One job alone", "", measure, judge, describe=describe)]
