"""Cuts a rail of a checked job at random moments and restores it. Runs within a rig; bench/cuts/start.py starts it.

Prints a line of JSON for each cut. Fails on a wrong sum, on a job that does not go on while the rail is cut, and on a
restored rail that is not used again.
"""

import argparse
import itertools
import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from bench.cuts.job import Job
from bench.cuts.networks import Cable, Guest, Hosts, Network
from bench.results import FailedError
from bench.sizes import KIB

Item = TypeVar("Item")

LARGEST_SMALL = KIB
# More in each direction than heartbeats, handshakes and a dead stream's last tries could add up to.
IN_USE, IN_USE_SMALL = 384 * KIB, 32 * KIB
# A flap may end before, while or after the ranks give the rail up, which takes them about a second.
LONGEST_FLAP_SECONDS = 1.5


def dealt(items: Sequence[Item], chance: random.Random) -> Iterator[Item]:
    """In random order, but each once before any comes again, so that a few cuts cover all."""
    while True:
        yield from chance.sample(items, len(items))


class Cutter:
    def __init__(self, network: Network, job: Job, seed: int, small: bool) -> None:
        self.network, self.job, self.small = network, job, small
        self.doing = "at the start"
        self._chance = random.Random(seed)
        self._kinds = dealt(network.kinds, self._chance)
        # Signals stay on the rail that survived. So a step of 1 cuts their rail, and one of 0 cuts the other.
        self._steps = dealt(range(len(network.rails)), self._chance)
        self._rail = -1

    def cut(self) -> dict[str, str | float]:
        """Returns the longest time without the end of a round, and how long the restored rail lay unused."""
        cable, kind = self._choose()
        began = time.monotonic()
        self.network.set_cut(cable, kind, True)
        self._await_progress("progress while the rail is cut")
        ends = [began, *(one.ended for one in self.job.rounds if one.ended > began)]
        self.network.set_cut(cable, kind, False)
        restored = time.monotonic()
        if not self.small:
            self._await_use([cable], "the restored rail to be used again")
        pause = max(later - earlier for earlier, later in itertools.pairwise(ends))
        return {"kind": kind, "device": cable.far.device, "pause": pause, "unused": time.monotonic() - restored}

    def flap(self) -> None:
        """A cut that ends whether or not the job has got over it, so that what was under way may yet arrive."""
        cable, kind = self._choose()
        self.network.set_cut(cable, kind, True)
        self.job.run_for(self._chance.uniform(0, LONGEST_FLAP_SECONDS))
        self.network.set_cut(cable, kind, False)
        self._await_progress("progress after a flap")

    def _choose(self) -> tuple[Cable, str]:
        """Returns at a random moment, with a cable that is in use."""
        rails = self.network.rails
        if self.small:
            self._rail = self._await_busy_rail()
        else:
            self._await_use([cable for rail in rails for cable in rail], "bulk traffic on every rail")
            self._rail = (self._rail + next(self._steps)) % len(rails)
        cable, kind = self._chance.choice(rails[self._rail]), next(self._kinds)
        self.doing = f"{kind} on {cable.far.device}"
        self.job.run_for(self._chance.uniform(0, 0.2))
        return cable, kind

    def _await_progress(self, what: str) -> None:
        """Waits for so much payload that some of it would have taken a cut rail that was still trusted."""
        self.job.read_reports()
        first = len(self.job.rounds) + 1  # the one before may have been all but done
        enough = IN_USE_SMALL if self.small else self.network.largest // 2
        self.job.wait_until(lambda: sum(one.bytes for one in self.job.rounds[first:]) >= enough, what)

    def _await_use(self, cables: Sequence[Cable], what: str) -> None:
        starts = {cable: cable.carried() for cable in cables}
        self.job.wait_until(lambda: all(min(growth(*entry)) >= IN_USE for entry in starts.items()), what)

    def _await_busy_rail(self) -> int:
        starts = [(rail[0], rail[0].carried()) for rail in self.network.rails]

        def amounts() -> list[int]:
            return [sum(growth(*start)) for start in starts]

        self.job.wait_until(lambda: max(amounts()) >= IN_USE_SMALL, "traffic on any rail")
        last = amounts()
        return last.index(max(last))


def growth(cable: Cable, start: tuple[int, int]) -> list[int]:
    return [now - then for now, then in zip(cable.carried(), start, strict=True)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench.cuts", description=__doc__)
    add = parser.add_argument
    add("program", help="the built bench/programs/rounds.cc")
    add("--hosts", type=int, metavar="N", help="of tests/rig/hosts; without this, the rig is tests/rig/guest")
    add("--rails", type=int, default=2, metavar="N", help="NICs of each host, or the guest's pairs of devices (2)")
    add("--cuts", type=int, default=10, metavar="N", help="(10)")
    add("--flaps", type=int, default=0, metavar="N", help="short cuts that follow, and are not reported (0)")
    add("--seed", type=int, default=0, help="of the cuts, sizes and values (0)")
    add("--small", action="store_true", help="only small messages, which need one rail; that one is cut")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    network = Hosts(options.hosts, options.rails) if options.hosts else Guest(options.rails)
    load = (
        ["--largest", str(LARGEST_SMALL), "--rest-us", "500"] if options.small else ["--largest", str(network.largest)]
    )
    job = Job(network.ranks([options.program, "--seed", str(options.seed), *load]))
    cutter = Cutter(network, job, options.seed, options.small)
    try:
        job.wait_until(lambda: bool(job.rounds), "the first round")
        for _ in range(options.cuts):
            print(json.dumps(cutter.cut()), flush=True)
        for _ in range(options.flaps):
            cutter.flap()
        job.finish()
    except FailedError as error:
        job.kill()
        print(f"{job.last_words()}\nFAILED with seed {options.seed}, {cutter.doing}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
