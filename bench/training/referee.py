"""Runs beside the hosts. Starts each entrant's ranks for its first turn, and ends them after its last.

Between turns they sleep, so an entrant imports PyTorch and warms up only once, yet shares no process with another.
"""

import json
import os
import select
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.launch import ROOT
from bench.race import in_turn
from bench.results import FailedError

HOSTS = 2
FIRST_PORT = 29500

Answer = dict[str, Any]
Turn = list[Answer]  # by rank


@dataclass(frozen=True)
class Entrant:
    name: str
    command: list[str]
    variables: dict[str, str]
    turns: list[int]  # the number to give it in each round; it sits out any further rounds
    hosts: int = HOSTS


class Ranks:
    def __init__(self, name: str, commands: list[list[str]]) -> None:
        self.name = name
        pipe = subprocess.PIPE
        self.processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) for command in commands]

    def take_turn(self, number: int) -> Turn:
        """Listens to all ranks at once, since one may wait for ever for another that has died."""
        heard: dict[int, bytes] = {}
        for process in self.processes:
            assert process.stdin and process.stdout
            process.stdin.write(b"%d\n" % number)
            heard[process.stdout.fileno()] = b""
        while awaited := [pipe for pipe, text in heard.items() if not text.endswith(b"}\n")]:
            for pipe in select.select(awaited, [], [])[0]:
                if not (more := os.read(pipe, 1 << 16)):
                    raise FailedError(f"a rank of {self.name} ended without an answer")
                heard[pipe] += more
        return [json.loads(text.splitlines()[-1]) for text in heard.values()]

    def finish(self) -> None:
        for process in self.processes:
            assert process.stdin
            process.stdin.close()
        if any(statuses := [process.wait() for process in self.processes]):
            raise FailedError(f"the ranks of {self.name} ended with the statuses {statuses}")


def on_hosts(entrant: Entrant, port: int) -> list[list[str]]:
    job = {"MASTER_PORT": port, "WORLD_SIZE": entrant.hosts, **entrant.variables}
    variables = [f"{name}={value}" for name, value in job.items()]
    enter = [sys.executable, str(ROOT / "tests/rig/hosts"), "--enter"]
    return [[*enter, f"host{rank}", "--", "env", *variables, *entrant.command] for rank in range(entrant.hosts)]


def referee(entrants: list[Entrant]) -> dict[str, list[Turn]]:
    taken: dict[str, list[Turn]] = {entrant.name: [] for entrant in entrants}
    running: dict[str, Ranks] = {}
    for port, entrant in in_turn(list(enumerate(entrants, FIRST_PORT)), max(len(one.turns) for one in entrants)):
        turns = taken[entrant.name]
        if len(turns) == len(entrant.turns):
            continue
        if not turns:
            running[entrant.name] = Ranks(entrant.name, on_hosts(entrant, port))
        turns.append(running[entrant.name].take_turn(entrant.turns[len(turns)]))
        if len(turns) == len(entrant.turns):
            running[entrant.name].finish()
    return taken


if __name__ == "__main__":
    try:
        print(json.dumps(referee([Entrant(**fields) for fields in json.loads(Path(sys.argv[1]).read_text())])))
    except (FailedError, BrokenPipeError) as error:
        sys.exit(f"referee: {error}")  # the hosts end with this process, and all ranks with them
