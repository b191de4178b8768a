"""examples/all_reduce.c, alone and under mpirun."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLE = Path(os.environ.get("BUILD", "build")) / "bin/all_reduce_example"


def run(command: list[str | Path], **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"NCCL_SOCKET_IFNAME": "lo"} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_without_a_launcher_there_is_one_rank():
    result = run([EXAMPLE])
    assert (result.returncode, result.stdout, result.stderr) == (
        0,
        "rank 0 of 1: 32 samples, gradient from 0 to 0\n",
        "",
    )


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="mpirun is not installed")
def test_four_ranks_under_mpirun():
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
    result = run([*launcher, "-np", "4", EXAMPLE])
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [
        f"rank {rank} of 4: 128 samples, gradient from 1.5 to 1.5" for rank in range(4)
    ]


def test_a_bad_setting_is_reported():
    result = run([EXAMPLE], SENNIT_TRANSPORT="pigeon")
    assert result.returncode == 1
    assert "SENNIT_TRANSPORT='pigeon'" in result.stderr
