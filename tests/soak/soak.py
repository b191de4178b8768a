"""Plays episodes of faults against the job, within tests/rig/hosts, and takes a census of the ranks after each."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from census import ALLOWED_GROWTH, LEAST_CENSUSES, Census, early_and_late, growths, take_census
from episodes import Episode, episodes
from layout import HOSTS, NICS, PORTS, RANKS, RANKS_PER_HOST
from strangers import Strangers, doors_of

from bench.cuts.job import Job
from bench.cuts.networks import Hosts
from bench.results import FailedError

# The first may have been all but done when the faults ended.
ROUNDS_OF_RECOVERY = 3


def rank_commands(network: Hosts, command: list[str]) -> list[list[str]]:
    def of(rank: int) -> list[str]:
        host, local = divmod(rank, RANKS_PER_HOST)
        place = [f"RANK={rank}", f"WORLD_SIZE={RANKS}", f"LOCAL_RANK={local}", f"LOCAL_WORLD_SIZE={RANKS_PER_HOST}"]
        return network.ranks([*place, f"SENNIT_PORT_RANGE={PORTS[0]}-{PORTS[-1]}", *command])[host]

    return [of(rank) for rank in range(RANKS)]


class Soak:
    def __init__(self, build: Path, seed: int, job_flags: list[str]) -> None:
        self._build, self._seed = build, seed
        self._network = Hosts(HOSTS, NICS)
        self.job = Job(rank_commands(self._network, [str(build / "tests/soak_job"), f"--seed={seed}", *job_flags]))
        self._histories: list[list[Census]] = [[] for _ in range(RANKS)]
        self._played: list[Episode] = []

    def run(self, seconds: float) -> None:
        """Raises FailedError for a wrong element, a failed or stuck rank, or growth."""
        start = time.monotonic()
        self._await_rounds("the first rounds")
        first_pids = self.job.pids[::RANKS_PER_HOST]
        strangers = Strangers([door for host, pid in enumerate(first_pids) for door in doors_of(host, pid)])
        for episode in episodes(self._seed):
            self._played.append(episode)
            print(f"{time.monotonic() - start:4.0f} s: {episode}", flush=True)
            self._play(episode, strangers)
            self._await_rounds("progress after the faults")
            strangers.loiterers()
            for history, pid in zip(self._histories, self.job.pids, strict=True):
                history.append(take_census(pid))
            if time.monotonic() - start >= seconds and len(self._played) >= LEAST_CENSUSES:
                break
            if time.monotonic() - start < seconds - 15 or len(self._played) < 4:
                strangers.loiter(strangers.doors[episode.visits[0].seed % len(strangers.doors)])
        self.job.wait_until(lambda: strangers.loiterers() == 0, "the ranks to hang up on silent strangers")
        lost_rails = self._lost_rails()
        self.job.finish()
        self._report(strangers, lost_rails)
        if grown := [f"rank {rank} grew {how}" for rank, one in enumerate(self._histories) for how in growths(one)]:
            raise FailedError("; ".join(grown))

    def _play(self, episode: Episode, strangers: Strangers) -> None:
        steps: list[tuple[float, Callable[[], None]]] = []
        for flap in episode.flaps:
            cut = partial(self._network.set_cut, self._network.rails[flap.nic][flap.host], flap.kind)
            steps += [(flap.span.start, partial(cut, True)), (flap.span.end, partial(cut, False))]
        for stop in episode.stops:
            send = partial(os.kill, self.job.pids[stop.rank])
            steps += [(stop.span.start, partial(send, signal.SIGSTOP)), (stop.span.end, partial(send, signal.SIGCONT))]
        for visit in episode.visits:
            door = strangers.doors[visit.seed % len(strangers.doors)]
            steps.append((visit.start, partial(strangers.visit, door, visit.manner, visit.seed)))
        start = time.monotonic()
        for moment, step in sorted(steps, key=lambda entry: entry[0]):
            self.job.run_for(start + moment - time.monotonic())
            step()
        strangers.leave()

    def _await_rounds(self, what: str) -> None:
        self.job.read_reports()
        enough = len(self.job.rounds) + ROUNDS_OF_RECOVERY
        self.job.wait_until(lambda: len(self.job.rounds) >= enough, what)

    def _lost_rails(self) -> int:
        """By the ranks' own count, in which each end of a rail counts."""
        top = self._network.ranks([str(self._build / "bin/sennit"), "top", "--json", "--interval", "0.2"])
        reports = [json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for command in top]
        return sum(rail["lost"] for report in reports for one in report["endpoints"] for rail in one["rails"])

    def _report(self, strangers: Strangers, lost_rails: int) -> None:
        counts = {
            "rounds checked": len(self.job.rounds),
            "MiB checked by rank 0": sum(one.bytes for one in self.job.rounds) >> 20,
            "link flaps": sum(len(one.flaps) for one in self._played),
            "rails lost": lost_rails,
            "stops": sum(len(one.stops) for one in self._played),
            "strangers answered": strangers.answered.total(),
            "silent strangers sent away": strangers.dismissed,
        }
        print(*(f"{name}: {count}" for name, count in counts.items()), sep="\n")
        for rank, history in enumerate(self._histories):
            levels = ["{:.0f} to {:.0f} {}".format(*early_and_late(history, what), what) for what in ALLOWED_GROWTH]
            print(f"rank {rank}: {', '.join(levels)}")
        (self._build / "soak.json").write_text(json.dumps(self._histories))
