"""With SENNIT_WIRE=bf16, the programs hold float sums to the bound of docs/wire.md and all else to the bit."""

import pytest
from perf_runs import FULL, ON_DEVICE, REDUCING, STAND_INS, all_right, finish, launched

NARROW = {"SENNIT_WIRE": "bf16"}
AROUND_THE_LEAST = "-b 512K -e 2M -f 2 -n 1 -w 0"


def note(run):
    [line] = [line for line in run.lines if line.startswith("# Note: SENNIT_WIRE=bf16")]
    return line


@pytest.mark.parametrize("via", ["engine", "collnet"])
@pytest.mark.parametrize("name", REDUCING if FULL else ["all_reduce", "reduce_scatter"])
def test_every_reduction_is_within_the_bound(perf, via, name):
    run = perf(f"{name} --ranks 3 --via {via} -o all {AROUND_THE_LEAST}", **NARROW)
    assert all_right(run, name)
    assert ("changes nothing" if (via, name) == ("collnet", "reduce") else "off by 0.8%") in note(run)
    assert run.err.count("SENNIT_WIRE=bf16 is on") == 1


def test_several_levels_have_the_wider_bound(perf):
    command = f"all_reduce -g 2 {AROUND_THE_LEAST}"
    hosts = [(command, {"NCCL_HOSTID": host, "SENNIT_ALGORITHM": "two-level", **NARROW}) for host in "ab"]
    first, second = map(finish, launched(perf, *hosts))
    assert all_right(first, "all_reduce") and second.status == 0
    assert "off by 1.6%" in note(first)


@pytest.mark.parametrize("via", ["ring", ON_DEVICE])
def test_paths_that_do_not_narrow_are_checked_to_the_bit(perf, via):
    run = perf(f"all_reduce --ranks 2 --via {via} -b 1M -e 1M -n 1 -w 0", **NARROW)
    assert all_right(run, "all_reduce")
    assert "must be exact" in note(run)


@pytest.mark.parametrize(("fault", "size"), [("wrong", "512K"), ("far", "1M"), ("nan", "1M")])
def test_an_error_beyond_the_bound_is_counted(perf, fault, size):
    spoiled = {"LD_PRELOAD": STAND_INS / "libspoiled-engine.so", "STAND_IN_FAULT": fault}
    run = perf(f"all_reduce --ranks 2 -z 2 -b {size} -e {size} -n 1 -w 0", **spoiled, **NARROW)
    assert run.status == 7, str(run)
    assert run.all_rows[0].wrong == ["2", "2"]


def test_ranks_that_differ_are_refused(perf):
    for process in launched(perf, ("all_reduce", NARROW), ("all_reduce", {})):
        finish(process).fails(6, "SENNIT_WIRE is bf16 on rank 0 but exact on rank 1", "set it alike")
