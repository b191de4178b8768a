"""Starts programs with a clean environment and a deadline: alone, as local ranks, on private hosts or in a guest."""

import contextlib
import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.results import FailedError, SkippedError
from bench.sizes import name_size

ROOT = Path(__file__).resolve().parent.parent
DEADLINE_SECONDS = 240
RIG_CANNOT_RUN = 77

# In a command, stands for an empty folder that all ranks of the run see.
SCRATCH = "{scratch}"

# Variables that would tune a contender, or place it in some other job.
FOREIGN = ("SENNIT_", "NCCL_", "OMPI_", "PMI", "GLOO_", "MALLOC_", "SLURM_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_")

Variables = Mapping[str, str]


def require_memory(needed: int) -> None:
    available = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    if available and int(available[1]) * 1024 < needed:
        raise SkippedError(f"needs {name_size(needed)} of free memory")


def free_port() -> int:
    """Below the ports that the kernel hands out, or another rank could be given it before rank 0 listens."""
    first_given = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    below = range(1024, first_given)
    for port in [*random.sample(below, min(len(below), 100)), 0]:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return int(probe.getsockname()[1])
    raise FailedError("no TCP port is free on 127.0.0.1")


def end(process: subprocess.Popen[bytes]) -> None:
    """Ends a process that is still running, with its group. A launcher first gets the chance to end its ranks."""
    for request in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, request)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)


def await_all(processes: Sequence[subprocess.Popen[bytes]], seconds: float) -> int | None:
    """The first failure's status, 0 if all succeed, or None at the deadline."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in processes]
        if failures := [status for status in statuses if status]:
            return failures[0]
        if None not in statuses:
            return 0
        time.sleep(0.05)
    return None


@dataclass(frozen=True)
class Launcher:
    """Each way to start returns the standard output of all processes, or raises."""

    verbose: bool = False
    deadline: float = DEADLINE_SECONDS

    def alone(self, command: Sequence[str], variables: Variables) -> str:
        return self._run(command, [variables])

    def ranks(self, count: int, command: Sequence[str], variables: Variables) -> str:
        job = {"WORLD_SIZE": str(count), "SENNIT_RENDEZVOUS": f"127.0.0.1:{free_port()}", **variables}
        return self._run(command, [{"RANK": str(rank), **job} for rank in range(count)])

    def hosts(self, count: int, links: Sequence[str], command: Sequence[str], variables: Variables) -> str:
        rig = [sys.executable, str(ROOT / "tests/rig/hosts"), "--count", str(count), *links, "--", *command]
        variables = {"NCCL_SOCKET_IFNAME": "eth0", "NCCL_IB_DISABLE": "1", **variables}
        return self._run(rig, [variables], "network namespaces are not permitted here")

    def guest(self, flags: Sequence[str], command: Sequence[str], variables: Variables) -> str:
        rig = [sys.executable, str(ROOT / "tests/rig/guest"), *flags, "--", *command]
        return self._run(rig, [variables], "the Soft-RoCE guest cannot run here; see `make deps-test`")

    def _run(self, command: Sequence[str], each: Sequence[Variables], why_skipped: str = "") -> str:
        shown = shlex.join([*(f"{name}={value}" for name, value in each[0].items()), *command])
        if self.verbose:
            print(f"+ {shown}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="sennit-bench-") as name:
            folder = Path(name)
            status = self._run_in(folder, command, each)
            output, errors = ((folder / file).read_text(errors="replace") for file in ("output", "errors"))
        if status == 0:
            return output
        if why_skipped and status == RIG_CANNOT_RUN:
            raise SkippedError(why_skipped)
        ending = f"ran over {self.deadline} s" if status is None else f"ended with status {status}"
        raise FailedError(f"{Path(command[0]).name} {ending}\n{shown}\n{output[-1000:]}{errors[-3000:]}")

    def _run_in(self, folder: Path, command: Sequence[str], each: Sequence[Variables]) -> int | None:
        (folder / "scratch").mkdir()
        words = [word.replace(SCRATCH, str(folder / "scratch")) for word in command]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        processes = []
        with (folder / "output").open("ab") as output, (folder / "errors").open("ab") as errors:
            try:
                for variables in each:
                    # A group but not a session of its own: the scheduler may share the CPUs out by session.
                    process = subprocess.Popen(
                        words,
                        env={**inherited, "NCCL_SOCKET_IFNAME": "lo", **variables},
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=errors,
                        process_group=0,
                    )
                    processes.append(process)
                return await_all(processes, self.deadline)
            except OSError as error:
                raise FailedError(f"cannot start {words[0]}: {error.strerror}; run `make bench`") from error
            finally:
                for process in processes:
                    end(process)
