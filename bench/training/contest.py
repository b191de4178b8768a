"""Has the referee run entrants in turn on private hosts, and returns their answers."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bench.case import Run
from bench.launch import ROOT
from bench.results import FailedError
from bench.training.referee import Entrant, Turn

FOLDER = "bench/training"
SECONDS_TO_START, SECONDS_PER_STEP = 120, 20  # far more than either takes


def folder(run: Run) -> Path:
    return run.build / FOLDER


def program(run: Run, name: str, *arguments: str, package: str = "bench.training") -> list[str]:
    """One of the package's ranks/, under the Python that has PyTorch."""
    python = run.build / "venv/bin/python"
    if not python.exists():
        raise FailedError(f"{python} is missing; run `make venv`")
    return [str(python), "-m", f"{package}.ranks.{name}", *arguments]


def environment(run: Run) -> dict[str, str]:
    return {
        "BUILD": str(run.build),
        "GLOO_SOCKET_IFNAME": "eth0",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(ROOT),
        # Where PyTorch was installed without bytecode, each start would compile it again.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder(run) / "bytecode"),
    }


def hold(
    run: Run, mbits: int | None, entrants: Sequence[Entrant], delay_ms: float = 0, steps: int = 0
) -> dict[str, list[Turn]]:
    """`mbits` is the links' rate, or None to leave them unshaped. `steps` are those that no turn's number counts."""
    folder(run).mkdir(parents=True, exist_ok=True)
    listing = folder(run) / f"{run.case}-entrants.json"
    listing.write_text(json.dumps([asdict(entrant) for entrant in entrants], indent=1) + "\n")
    steps += sum(sum(entrant.turns) for entrant in entrants)
    seconds = SECONDS_TO_START * len(entrants) + SECONDS_PER_STEP * steps
    links = ["--once", "--limit", str(seconds), *(["--rate", f"{mbits}mbit"] if mbits else [])]
    links += ["--delay", str(delay_ms)] if delay_ms else []
    hosts = max(entrant.hosts for entrant in entrants)
    command = [sys.executable, "-m", "bench.training.referee", str(listing)]
    output = replace(run.launcher, deadline=seconds + 10).hosts(hosts, links, command, environment(run))
    answers: dict[str, list[Turn]] = json.loads(output)
    return answers
