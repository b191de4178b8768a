"""Starts the built `sennit` command in an environment that holds none of the caller's settings."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2].resolve()
BUILD = (ROOT / os.environ.get("BUILD", "build")).resolve()
SENNIT = BUILD / "bin/sennit"
DEADLINE = 280

# NCCL_IB_DISABLE makes a host with RDMA like one without.
BASE = {
    "NCCL_CONF_FILE": os.devnull,
    "NCCL_IB_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}

# A host with two RoCE ports that sennit can use, and the same with a GPU driver. The fake's ports take dma-buf.
FAKE_VERBS = {"LD_LIBRARY_PATH": str(BUILD / "tests/fake-verbs"), "NCCL_IB_DISABLE": None}
GPU_DIRECT = FAKE_VERBS | {"LD_LIBRARY_PATH": f"{BUILD}/tests/fake-verbs:{BUILD}/tests/fake-cuda"}


def start(command, variables=None, **options):
    ours = ("NCCL_", "SENNIT_", "_SENNIT_", "GLOO_", "TORCH_", "PYTHON", "LD_LIBRARY_PATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment = {name: value for name, value in (inherited | BASE | (variables or {})).items() if value is not None}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, errors="replace", start_new_session=True, **pipes | options)


def finish(process, given=None):
    """Also ends whatever the process has left in its group."""
    try:
        stdout, stderr = process.communicate(given, timeout=DEADLINE)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def execute(command, variables=None, **options):
    return finish(start(command, variables, **options))


def sennit_run(*words, variables=None, **options):
    return execute([SENNIT, "run", *words], variables, **options)


def succeeded(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def copy_of_the_build(folder):
    """The command and the library, without any compiled extension. Returns the command."""
    for name in ("bin/sennit", "lib/libnccl-net-sennit.so"):
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(BUILD / name, folder / name)
    (folder / "lib/sennit-python").symlink_to(ROOT / "python/sennit")
    return folder / "bin/sennit"
