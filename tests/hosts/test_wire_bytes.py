"""What SENNIT_WIRE=bf16 saves, by the interfaces' own counters."""

import shlex
import sys

import pytest

MEBIBYTE = 1 << 20
# Each makes six sums of 4 MiB, in which each of three ranks would send 4/3 of that.
PERF = "all_reduce_perf -b 4M -e 4M -n 1 -w 0 --via"
HELD = """
import torch, torch.distributed as dist
from sennit import _backend
dist.init_process_group("sennit")
for _ in range(6):
    _backend.of(dist.group.WORLD, "cpu").hold(torch.rand(1 << 20), 0).release(0).wait()
"""
JOBS = {"engine": f"{PERF} engine", "collnet": f"{PERF} collnet", "held": shlex.join([sys.executable, "-c", HELD])}
EXACT_BYTES = 6 * 4 * MEBIBYTE * 4 / 3


@pytest.mark.parametrize("way", JOBS)
def test_half_the_bytes_leave_each_host(cluster, way):
    for host in cluster.run(3, f"SENNIT_WIRE=bf16 {JOBS[way]}"):
        assert host.status == 0, host.output
        assert 0.5 < host.sent["eth0"] / EXACT_BYTES < 0.56
