"""Jobs that start together on shaped hosts, and when each of their steps ended."""

import itertools
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import parsers
from bench.case import Run
from bench.launch import SCRATCH
from bench.results import FailedError

RATE = "1gbit"
# What TCP carries at that rate. Each of two ranks sends as many bytes as they sum.
BYTES_PER_MS = 119_500

ALONE, OFF, ON = "alone", "arbiter off", "arbiter on"
# The steps before this one are for learning the rhythms.
FIRST_TIMED = 5

Ends = list[float]  # seconds from the common start


@dataclass(frozen=True)
class Job:
    compute_ms: float
    size: int
    steps: int = 0
    milliseconds: int = 0  # in place of steps
    via: str = "engine"  # or ring, collnet or gloo
    hosts: tuple[int, ...] = (0, 1)
    declares_steps: bool = False
    weight: float = 1


def size_for(link_ms: float) -> int:
    return round(link_ms * BYTES_PER_MS / 4096) * 4096


def command_of(run: Run, job: Job, number: int) -> list[str]:
    if job.via == "gloo":
        program = [run.program("steps_gloo"), "--meeting", f"{SCRATCH}/{number}"]
    else:
        program = [run.program("steps_sennit"), "--via", job.via]
    flags = {"bytes": job.size, "compute-us": round(job.compute_ms * 1000), "steps": job.steps}
    return [*program, *(f"--{name}={value}" for name, value in flags.items()), f"--milliseconds={job.milliseconds}"]


def variables_of(run: Run, job: Job, arbiter: bool) -> Mapping[str, str]:
    declared = {"SENNIT_JOB_STEPS": str(job.steps)} if job.declares_steps else {}
    declared |= {"SENNIT_JOB_WEIGHT": str(job.weight)} if job.weight != 1 else {}
    return {**run.plugin, **declared, **({} if arbiter else {"SENNIT_ARBITER": "off"})}


def run_together(run: Run, jobs: Sequence[Job], arbiter: bool) -> list[Ends]:
    plan = [
        {"hosts": job.hosts, "command": command_of(run, job, number), "variables": variables_of(run, job, arbiter)}
        for number, job in enumerate(jobs)
    ]
    command = [sys.executable, str(Path(__file__).with_name("together.py")), json.dumps(plan)]
    hosts = 1 + max(host for job in jobs for host in job.hosts)
    rows = parsers.json_lines(run.launcher.hosts(hosts, ["--rate", RATE, "--once"], command, {}), "ends")
    if len(rows) != len(jobs):
        raise FailedError(f"{len(jobs)} jobs ran, but {len(rows)} reported")
    return [row["ends"] for row in rows]


def step_ms(ends: Ends) -> list[float]:
    return [1000 * (later - earlier) for earlier, later in itertools.pairwise([0, *ends])]


def settled_step_ms(ends: Ends) -> float:
    if len(ends) < FIRST_TIMED:
        raise FailedError(f"a job took only {len(ends)} steps")
    return statistics.fmean(step_ms(ends)[FIRST_TIMED - 1 :])


def link_shares(jobs: Sequence[Job], ends: Sequence[Ends], since: float = 0) -> list[float]:
    """In percent, from `since` until the first job ends. A step under way at either time counts in proportion."""
    until = min(one[-1] for one in ends)

    def steps_within(one: Ends) -> float:
        steps = itertools.pairwise([0, *one])
        return sum(max(0, min(end, until) - max(start, since)) / (end - start) for start, end in steps)

    capacity = (until - since) * 1000 * BYTES_PER_MS
    return [100 * steps_within(one) * job.size / capacity for job, one in zip(jobs, ends, strict=True)]
