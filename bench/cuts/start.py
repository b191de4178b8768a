"""Starts a rig with the cutter in it."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from bench import parsers
from bench.launch import ROOT, Launcher, Variables

# Several jobs on such links leave the CPUs time to spare, and a round of the largest size takes under 0.1 s.
RATE = "400mbit"
# The cutter has deadlines of its own, which say more. These only catch a rig that is stuck.
SECONDS_TO_START, SECONDS_PER_CUT = 240, 20


@dataclass(frozen=True)
class Plan:
    """The flags of `python3 -m bench.cuts`."""

    cuts: int
    seed: int
    hosts: int = 0  # over TCP; with none, two ranks use verbs in the guest
    rails: int = 2
    flaps: int = 0
    small: bool = False


@dataclass(frozen=True)
class Cut:
    kind: str
    device: str
    pause: float  # the longest time without the end of a round, in seconds
    unused: float  # from the rail's return until it has carried bulk traffic


def run_cuts(plan: Plan, build: Path, launcher: Launcher, settings: Variables) -> list[Cut]:
    command = [sys.executable, "-m", "bench.cuts", str(build / "bench/rounds"), *(["--small"] if plan.small else [])]
    command += [f"--{name}={getattr(plan, name)}" for name in ("cuts", "seed", "hosts", "rails", "flaps")]
    limit = SECONDS_TO_START + SECONDS_PER_CUT * (plan.cuts + plan.flaps)
    launcher = replace(launcher, deadline=limit + 30)
    variables = {"PYTHONPATH": str(ROOT), **settings}
    if plan.hosts:
        links = ["--nics", str(plan.rails), "--rate", RATE, "--limit", str(limit), "--once"]
        output = launcher.hosts(plan.hosts, links, command, variables)
    else:
        output = launcher.guest(["--pairs", str(plan.rails), "--limit", str(limit)], command, variables)
    return [Cut(**row) for row in parsers.json_lines(output, "pause")]
