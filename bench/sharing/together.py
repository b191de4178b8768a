"""Starts jobs of bench/programs/steps.cc at one moment. Runs within tests/rig/hosts, which ends what is left.

Its argument is a JSON list of jobs, each with its hosts, its command and its variables. Prints each job's result.
"""

import json
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

RIG = Path(__file__).resolve().parents[2] / "tests/rig/hosts"
FIRST_PORT = 29500
# For all ranks to read the time to start.
NOTICE_SECONDS = 0.05

Rank = subprocess.Popen[str]


def start(number: int, hosts: Sequence[int], command: Sequence[str], variables: Mapping[str, str]) -> list[Rank]:
    """With the variables that a launcher would set, which are all that tells one job from another."""
    job = {"WORLD_SIZE": len(hosts), "MASTER_ADDR": f"10.77.0.{hosts[0] + 1}", "MASTER_PORT": FIRST_PORT + number}
    ranks = []
    for rank, host in enumerate(hosts):
        words = [f"{name}={value}" for name, value in {"RANK": rank, **job, **variables}.items()]
        entered = [sys.executable, str(RIG), "--enter", f"host{host}", "--", "env", *words, *command]
        ranks.append(subprocess.Popen(entered, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    return ranks


def await_ready(ranks: Sequence[Rank]) -> None:
    """Watches all at once, since the others of a job would wait long for one that has failed."""
    outputs = [rank.stdout for rank in ranks if rank.stdout]
    while outputs:
        for output in select.select(outputs, [], [])[0]:
            if output.readline() != "ready\n":
                sys.exit("a rank ended before it was ready")
            outputs.remove(output)


def main() -> None:
    jobs = [start(number, **job) for number, job in enumerate(json.loads(sys.argv[1]))]
    ranks = [rank for job in jobs for rank in job]
    await_ready(ranks)
    moment = time.monotonic() + NOTICE_SECONDS
    for rank in ranks:
        print(moment, file=rank.stdin, flush=True)
    for rank in ranks:
        print(rank.communicate()[0], end="")
        if rank.returncode != 0:
            sys.exit(f"a rank ended with status {rank.returncode}")


if __name__ == "__main__":
    main()
