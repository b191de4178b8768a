"""Runs a function on several real rank processes, for tests.

    def add_up(rank, size, start):                      # at module level, so that it can be pickled
        value = torch.tensor(start + rank)
        dist.all_reduce(value)
        return value

    assert ranks.run(add_up, 2, 10, backend="sennit") == [21, 21]

`run` gives what each rank returned, and fails the test with their tracebacks and output unless all went well.
`launch` gives each rank's `Outcome` whatever became of it. Every call gets fresh processes, forked from a server
that has already imported PyTorch. They end as programs do, through their exit handlers, and the process group is
left for those to deal with. Asserts in ranks are not rewritten by pytest, so give them a message.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest

FULL = os.environ.get("TEST_FULL") == "1"
PRELOADED = ("numpy", "torch", "torch.distributed", "torch._dynamo")
SECONDS_AFTER_A_FAILURE = 5  # for `run`: the other ranks may be waiting for the one that failed
HOSTS = Path(__file__).parents[1] / "rig" / "hosts"
HOSTS_NOT_PERMITTED = 77


@dataclass
class Outcome:
    rank: int
    status: int | None  # the exit status, minus the signal that ended it, or None if it had to be ended
    returned: bool
    value: object
    error: str  # the traceback, if the function raised
    stdout: str
    stderr: str

    @property
    def ok(self):
        return self.returned and self.status == 0

    def __str__(self):
        end = "was still running" if self.status is None else f"ended with status {self.status}"
        return f"--- rank {self.rank} {end}\n{self.stdout[-2000:]}{self.stderr[-6000:]}"


def run(function, size, *arguments, **options):
    """The values of `function(rank, size, *arguments)` in rank order. The options are those of `launch`."""
    return [outcome.value for outcome in succeed(function, size, *arguments, **options)]


def succeed(function, size, *arguments, **options):
    """Like `run`, but gives the outcomes, for a test that reads the ranks' output."""
    outcomes = launch(function, size, *arguments, after_failure=SECONDS_AFTER_A_FAILURE, **options)
    if not all(outcome.ok for outcome in outcomes):
        pytest.fail("\n".join(map(str, outcomes)), pytrace=False)
    return outcomes


def launch(function, size, *arguments, backend=None, env=None, deadline=120, rate=None, after_failure=None, gpu=False):
    """Calls `function(rank, size, *arguments)` on `size` ranks and gives their outcomes.

    backend: the default process group's, or "served" for sennit in Gloo's place.
        With None the function finds torchrun's variables, and no group.
    env: further variables for all ranks. Those that PyTorch reads on import come too late.
    deadline: seconds after which the ranks print their stacks and are ended.
    rate: such as "20mbit". The ranks talk TCP over a private loopback that carries this much in all.
    after_failure: seconds that the other ranks are given once one has failed; by default, until the deadline.
    gpu: whether the ranks see a stand-in GPU; see fake_gpu.py.
    """
    variables = {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1"}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    variables |= {"SENNIT_TRANSPORT": "tcp"} if rate else {}
    with tempfile.TemporaryDirectory(prefix="sennit-ranks-") as folder, reserved_port() as port:
        variables["MASTER_PORT"] = port
        job = {
            "folder": Path(folder),
            "size": size,
            "backend": backend,
            "env": dict(os.environ) | {name: str(value) for name, value in (variables | (env or {})).items()},
            "path": sys.path,
            "call": pickle.dumps((function, arguments)),
            "deadline": deadline,
            "after_failure": deadline if after_failure is None else after_failure,
        }
        statuses = _ask(rate, gpu, job)
        return [_read_outcome(Path(folder), rank, status) for rank, status in enumerate(statuses)]


@contextlib.contextmanager
def reserved_port():
    """A program may listen on it by number, but the kernel hands it to nobody who asks for any port."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def on_slow_link(rate, command, seconds):
    """A command line that runs `command`, for so long at most, where the loopback is private and has this rate."""
    shape = f"ip link set lo mtu 1500 && tc qdisc add dev lo root tbf rate {rate} burst 4kb limit 8mb"
    in_private = [HOSTS, "--count", "1", "--limit", str(seconds), "--once", "--"]
    return [*in_private, "bash", "-c", f'{shape} && exec "$@"', "-", *command]


def _read_outcome(folder, rank, status):
    def text(kind):
        file = folder / f"{rank}.{kind}"
        return file.read_text(errors="replace") if file.exists() else ""

    result = folder / f"{rank}.value"
    value = pickle.loads(result.read_bytes()) if result.exists() else None
    return Outcome(rank, status, result.exists(), value, text("error"), text("stdout"), text("stderr"))


@functools.cache
def _server(rate, gpu):
    command = [sys.executable, __file__, *(["--gpu"] if gpu else [])]
    command = on_slow_link(rate, command, seconds=86400) if rate else command
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    if gpu:
        environment["LD_PRELOAD"] = str(importlib.import_module("fake_gpu").runtime())
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    atexit.register(server.communicate)
    return server


def _ask(rate, gpu, job):
    server = _server(rate, gpu)
    try:
        if server.poll() is None:
            pickle.dump(job, server.stdin)
            server.stdin.flush()
        return pickle.load(server.stdout)
    except (EOFError, BrokenPipeError):
        if server.wait() == HOSTS_NOT_PERMITTED:
            pytest.skip("a slow link needs network namespaces, which are not permitted here")
        _server.cache_clear()
        raise RuntimeError(f"the server of ranks ended with status {server.returncode}") from None
    except BaseException:  # interrupted: its answer would be taken for that of the next job
        server.terminate()
        _server.cache_clear()
        raise


def _serve():
    """Answers jobs until the test process ends. Returns only in a forked rank, with its job and number."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.modules["triton"] = None  # of no use on a CPU, and it reports the frozen heap as leaks
    for name in PRELOADED:
        importlib.import_module(name)
    if "--gpu" in sys.argv:
        importlib.import_module("fake_gpu").replace_kernels()
    gc.collect()
    gc.freeze()  # or each rank's collections would copy the whole heap
    while True:
        try:
            job = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        running = {}
        for rank in range(job["size"]):
            if (process := os.fork()) == 0:
                answers.close()
                return job, rank
            running[process] = rank
        pickle.dump(_watch(running, job["deadline"], job["after_failure"]), answers)
        answers.flush()


def _watch(running, deadline, after_failure):
    statuses = [None] * len(running)
    end = time.monotonic() + deadline
    while running and time.monotonic() < end:
        process, status = os.waitpid(-1, os.WNOHANG)
        if process not in running:
            time.sleep(0.005)
            continue
        statuses[running.pop(process)] = os.waitstatus_to_exitcode(status)
        if status != 0:
            end = min(end, time.monotonic() + after_failure)
    for process in running:
        os.kill(process, signal.SIGUSR2)
    time.sleep(0.5 if running else 0)
    for process in running:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
    return statuses


def _be_rank(job, rank):
    import ctypes
    import faulthandler

    import torch.distributed as dist

    folder = job["folder"]
    for descriptor, file in enumerate([os.devnull, folder / f"{rank}.stdout", folder / f"{rank}.stderr"]):
        opened = os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    pr_set_pdeathsig = 1
    ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)
    os.environ.clear()
    os.environ.update({"OMP_NUM_THREADS": "1"} | job["env"] | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
    sys.path[:] = job["path"]
    try:
        function, arguments = pickle.loads(job["call"])
        if job["backend"] == "sennit_in_order":
            importlib.import_module("sennit._backend").register_in_order()
        if job["backend"] == "served":  # as `sennit run` serves it
            importlib.import_module("sennit._startup._gloo").serve_new_groups()
            job["backend"] = "gloo"
        if job["backend"]:
            store = dist.FileStore(str(folder / "store"), job["size"])
            timeout = timedelta(seconds=2 * job["deadline"])
            dist.init_process_group(job["backend"], store=store, rank=rank, world_size=job["size"], timeout=timeout)
        value = pickle.dumps(function(rank, job["size"], *arguments))
    except SystemExit:
        raise
    except BaseException:
        with contextlib.suppress(OSError):
            (folder / f"{rank}.error").write_text(traceback.format_exc())
        raise
    (folder / f"{rank}.partial").write_bytes(value)
    (folder / f"{rank}.partial").rename(folder / f"{rank}.value")


if __name__ == "__main__":
    _be_rank(*_serve())
