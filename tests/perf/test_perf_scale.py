"""64 ranks, each a process, start and get right results. `make bench` times the start."""

import re

import pytest
from perf_runs import all_right

RANKS = 64


# An all-to-all connects every pair.
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("name", ["all_reduce", "alltoall"])
def test_64_ranks_pass(perf, name, transport):
    run = perf(f"{name} --ranks {RANKS} -b 1K -e 256K -f 256 -n 1 -w 0", SENNIT_TRANSPORT=transport)
    assert all_right(run, name) and len(run.rows) == 2, str(run)
    assert len(set(re.findall(r"#  Rank .* Pid +(\d+)", run.out))) == RANKS, str(run)
