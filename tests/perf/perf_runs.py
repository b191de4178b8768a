"""Starts the perf programs and reads what they print."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = (ROOT / os.environ.get("BUILD", "build")).resolve()
STAND_INS = BUILD / "tests/stand-ins"
WITH_GPU = f"{STAND_INS}:{BUILD}/tests/fake-cuda"  # as LD_LIBRARY_PATH
FULL = "TEST_FULL" in os.environ
DEADLINE = 120

ON_DEVICE = "engine --buffers device"
VIAS = ["engine", "collnet", "ring", "nccl", ON_DEVICE]
REDUCING = ["all_reduce", "reduce", "reduce_scatter"]
ROOTED = ["reduce", "broadcast", "gather", "scatter"]
UNCHECKED_IN_PLACE = ["alltoall", "alltoallv", "sendrecv"]
COLLECTIVES = [*REDUCING, "broadcast", "all_gather", "gather", "scatter", *UNCHECKED_IN_PLACE, "hypercube"]
TYPES = "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2"
OPS = ["sum", "prod", "max", "min", "avg", "mulsum"]


@dataclass
class Row:
    size: int
    count: int
    type: str
    op: str
    root: int
    cells: list[str]

    @classmethod
    def parse(cls, line: str) -> "Row":
        size, count, type_ = line[:36].split()
        return cls(int(size), int(count), type_, line[36:44].strip(), int(line[44:52]), line[52:].split())

    @property
    def wrong(self) -> list[str]:
        return [self.cells[3], self.cells[len(self.cells) // 8 * 4 + 3]]


@dataclass
class Run:
    status: int
    out: str
    err: str

    def __str__(self) -> str:
        return f"status {self.status}\n{self.out[-3000:]}\n{self.err[-3000:]}"

    @property
    def lines(self) -> list[str]:
        return self.out.splitlines()

    @property
    def all_rows(self) -> list[Row]:
        return [Row.parse(line) for line in self.lines if line and not line.startswith("#")]

    @property
    def rows(self) -> list[Row]:
        """Of a run that must have succeeded."""
        assert self.status == 0 and "# Out of bounds values : 0 OK" in self.lines, str(self)
        return self.all_rows

    def notes(self, event: str) -> list[list[str]]:
        """What the stand-in libraries noted about each such event."""
        return [rest.split() for rest in re.findall(rf"^stand-in: {event}\b(.*)$", self.err, re.MULTILINE)]

    def fails(self, status: int, *words: str) -> None:
        assert self.status == status and all(word in self.err for word in words), str(self)


@dataclass
class Programs:
    folder: Path
    started: list[subprocess.Popen[str]]
    reserved: list[socket.socket]

    def reserve_port(self) -> int:
        """A program may listen on it by number, but the kernel hands it to nobody who asks for any port."""
        holder = socket.socket()
        self.reserved.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def environment(self, variables: dict[str, object]) -> dict[str, str]:
        """Only device memory comes with a GPU, and that is a stand-in."""
        kept = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "TMPDIR")}
        base = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "SENNIT_TIMEOUT": "60", "CUDA_VISIBLE_DEVICES": ""}
        stand_ins = {"STAND_IN_FOLDER": str(self.folder)}
        return kept | base | stand_ins | {name: str(value) for name, value in variables.items()}

    def start(self, command: str | list[str], *, under: tuple[str, ...] = (), **variables) -> subprocess.Popen[str]:
        """`command` is a collective's name and its flags."""
        name, *flags = command.split() if isinstance(command, str) else command
        if ON_DEVICE in " ".join(flags) and not (BUILD / "obj/kernels/cuda/image.name").read_text().strip():
            pytest.skip("built without nvcc (make deps-cuda)")
        if "nccl" in flags or "device" in flags:
            variables = {"LD_LIBRARY_PATH": WITH_GPU} | variables
        process = subprocess.Popen(
            [*under, BUILD / f"bin/{name}_perf", *flags],
            cwd=self.folder,
            env=self.environment(variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self.started.append(process)
        return process

    def __call__(self, command: str | list[str], **variables) -> Run:
        return finish(self.start(command, **variables))


def finish(process: subprocess.Popen[str]) -> Run:
    out, err = process.communicate(timeout=DEADLINE)
    return Run(process.returncode, out, err)


def all_right(run: Run, name: str) -> bool:
    return bool(run.rows) and all(row.wrong == ["0", "N/A" if name in UNCHECKED_IN_PLACE else "0"] for row in run.rows)


def watched_plugin(version: int = 12) -> dict[str, object]:
    return {"NCCL_NET_PLUGIN": STAND_INS / f"libnccl-net-v{version}.so"}


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def launched(perf: Programs, *ranks: tuple[str, dict[str, object]]) -> list[subprocess.Popen[str]]:
    """Starts a command with its variables for each rank, as a launcher would."""
    job = {"WORLD_SIZE": len(ranks), "SENNIT_RENDEZVOUS": f"127.0.0.1:{perf.reserve_port()}"}
    return [perf.start(command, RANK=rank, **job, **variables) for rank, (command, variables) in enumerate(ranks)]


def pids_once_running(perf: Programs) -> list[int]:
    """From the JSON file, when it holds a row."""
    report = {}

    def has_row() -> bool:
        try:
            report.update(json.loads((perf.folder / "r.json").read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            return False
        return bool(report.get("results"))

    wait_until(has_row)
    return [device["pid"] for device in report["config"]["devices"]]
