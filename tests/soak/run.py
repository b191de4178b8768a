"""Runs a checked job on private hosts, among link flaps, stopped ranks and strangers. docs/soak.md describes it.

The exit status is 0 if it passes, and 77 where namespaces are not permitted.
"""

import argparse
import os
import random
import sys
from pathlib import Path
from typing import NoReturn

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from layout import HOSTS, NICS, RATE
from soak import Soak

from bench.cuts.networks import HOSTS_RIG
from bench.launch import FOREIGN, ROOT
from bench.results import FailedError

# The soak has deadlines of its own, which say more. This only catches a rig that is stuck.
SPARE_SECONDS = 600
LONGEST_SECONDS = 1e7


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=600, metavar="N", help="it runs at least so long, and eight episodes (600)")
    add("--seed", type=int, default=random.randrange(1 << 30), metavar="N", help="of faults and operations (random)")
    add("--defect", choices=["spoil", "leak"], help="gives rank 1 one, which the soak must report")
    add("--build", type=Path, default=os.environ.get("BUILD", ROOT / "build"), help="the build folder")
    add("--within-rig", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not 0 <= options.seconds <= LONGEST_SECONDS:
        parser.error(f"--seconds must be from 0 to {LONGEST_SECONDS:.0f}")
    if not 0 <= options.seed < 1 << 31:
        parser.error(f"--seed must be from 0 to {(1 << 31) - 1}")
    for program in ("tests/soak_job", "bin/sennit"):
        if not (options.build / program).exists():
            parser.error(f"{options.build / program} is missing; `make soak` builds it")
    return options


def enter_rig(options: argparse.Namespace) -> NoReturn:
    hosts = ["--count", str(HOSTS), "--nics", str(NICS), "--rate", RATE]
    limit = ["--limit", str(options.seconds + SPARE_SECONDS)]
    again = [sys.executable, *sys.argv, f"--seed={options.seed}", "--within-rig"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    os.execve(sys.executable, [sys.executable, HOSTS_RIG, *hosts, *limit, "--once", "--", *again], variables)


def main() -> int:
    options = parse_arguments()
    if not options.within_rig:
        enter_rig(options)
    print(f"Soaking for {options.seconds:g} s with seed {options.seed}.", flush=True)
    soak = Soak(options.build.resolve(), options.seed, [f"--{options.defect}"] if options.defect else [])
    try:
        soak.run(options.seconds)
    except FailedError as error:
        soak.job.kill()
        print(f"{soak.job.last_words()}\nFAILED with seed {options.seed}: {error}")
        return 1
    print("The soak passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
