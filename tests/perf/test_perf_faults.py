"""Limits, signals, lost ranks and uneven settings: a run has right results, or an error that names the cause."""

import os
import re
import resource
import signal
import time

import pytest
from perf_runs import DEADLINE, FULL, all_right, finish, launched, pids_once_running

HOST_VIAS = pytest.mark.parametrize("via", ["engine", "collnet", "ring"])
TRANSPORTS = pytest.mark.parametrize("transport", ["auto", "tcp"])
SIZES = "-b 8 -e 1M -f 32 -n 1 -w 0"
ENDLESS = "-b 1M -e 1M -N 0 -J r.json"


def after(script: str) -> tuple[str, ...]:
    return ("bash", "-ec", f'{script}; exec "$@"', "-")


def passes(perf, flags: str, **options):
    run = perf(f"all_reduce {flags} {SIZES}", **options)
    assert all_right(run, "all_reduce")
    return run


@HOST_VIAS
@TRANSPORTS
def test_32_descriptors_are_enough_for_four_ranks(perf, via, transport):
    passes(perf, f"--ranks 4 --via {via}", under=after("ulimit -n 32"), SENNIT_TRANSPORT=transport)


@HOST_VIAS
def test_too_few_descriptors_are_named_wherever_they_run_out(perf, via):
    for limit in range(4, 33, 1 if FULL else 5):
        run = perf(f"all_reduce --ranks 3 --via {via} {SIZES}", under=after(f"ulimit -n {limit}"), SENNIT_TIMEOUT=2)
        if run.status == 0:
            break
        assert run.status in (3, 4) and "ulimit -n" in run.err, f"at {limit}: {run}"
    assert limit > 4 and all_right(run, "all_reduce")


@HOST_VIAS
@TRANSPORTS
def test_descriptors_above_1023_work(perf, via, transport):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("the hard limit on descriptors is below 2048")
    crowd = after('ulimit -n 2048; for ((n = 3; n < 1100; n++)); do eval "exec $n</dev/null"; done')
    passes(perf, f"--ranks 3 --via {via}", under=crowd, SENNIT_TRANSPORT=transport)


def test_closed_standard_streams_stay_closed(perf):
    perf.start(f"all_reduce --ranks 2 --via ring {ENDLESS}", under=after("exec <&- 2>&-"))
    for pid in pids_once_running(perf):
        assert {"0", "1", "2"} & set(os.listdir(f"/proc/{pid}/fd")) == {"1"}


@HOST_VIAS
def test_a_limit_on_the_size_of_files_means_tcp_and_one_warning(perf, via):
    run = passes(perf, f"--ranks 2 --via {via}", under=after("ulimit -f 16"))
    warned = re.findall(
        r"sennit\[(\d+)\]: warning: using TCP within this host.* 16384; raise it with ulimit -f", run.err
    )
    assert len(set(warned)) == len(warned) == run.err.count("\n") > 0, str(run)


def test_a_limit_on_the_size_of_files_is_an_error_where_shared_memory_is_demanded(perf):
    perf(f"all_reduce --ranks 2 {SIZES}", under=after("ulimit -f 16"), SENNIT_TRANSPORT="shm").fails(3, "ulimit -f")


def test_a_thread_that_cannot_start_names_the_limits(perf):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack has a hard limit")
    no_room_for_a_stack = after(f"ulimit -s {8 << 20} -v {4 << 20}")
    perf(f"all_reduce --ranks 2 {SIZES}", under=no_room_for_a_stack).fails(3, "thread", "ulimit -u", "ulimit -s")


@HOST_VIAS
@TRANSPORTS
def test_four_ranks_share_one_core(perf, via, transport):
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    passes(perf, f"--ranks 4 --via {via}", under=one_core, SENNIT_TRANSPORT=transport)


@HOST_VIAS
@TRANSPORTS
def test_being_stopped_and_continued_interrupts_nothing(perf, via, transport):
    """That makes some waits fail with EINTR even in a program that has no signal handler."""
    for _ in range(10 if FULL else 1):
        ranks = launched(perf, *[(f"all_reduce --via {via} {SIZES}", {"SENNIT_TRANSPORT": transport})] * 3)
        deadline = time.monotonic() + DEADLINE
        while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline:
            for number in (signal.SIGSTOP, signal.SIGCONT):
                for rank in ranks:
                    rank.send_signal(number)
                time.sleep(0.001)
        runs = [finish(rank) for rank in ranks]
        assert all_right(runs[0], "all_reduce") and [(run.status, run.err) for run in runs] == [(0, "")] * 3


@HOST_VIAS
@TRANSPORTS
def test_every_survivor_names_a_killed_rank(perf, via, transport):
    """In a ring of four, rank 0 is no neighbour of rank 2. The net table knows processes, not ranks."""
    variables = {"SENNIT_TRANSPORT": transport, "SENNIT_TIMEOUT": 10_000, "SENNIT_ALGORITHM": "ring"}
    ranks = launched(perf, *[(f"all_reduce --via {via} {ENDLESS}", variables)] * 4)
    pids_once_running(perf)
    victim = ranks.pop(2)
    victim.kill()
    deadline = time.monotonic() + 5
    for run in map(finish, ranks):
        assert time.monotonic() < deadline
        assert run.status == 3 and re.search(rf"rank 2 is gone|lost process {victim.pid} ", run.err), str(run)


MAY_DIFFER = {
    "SENNIT_TRANSPORT": "tcp",
    "SENNIT_TIMEOUT": "500",
    "SENNIT_LOG": "debug",
    "SENNIT_TCP_STREAMS": "5",
    "SENNIT_THREADS": "3",
    "SENNIT_GPU_BLOCKS": "1",
    "SENNIT_GPU_WAIT": "stream",
    "NCCL_SOCKET_FAMILY": "AF_INET",
    "NCCL_HOSTID": "elsewhere",
}
MUST_BE_EQUAL = {"SENNIT_DETERMINISTIC": "1", "SENNIT_ALGORITHM": "ring", "SENNIT_BLOCK_SIZE": "4096"}


def sweep_with_a_setting_on_rank_1(perf, via: str, name: str, value: str):
    sweep = f"all_reduce --via {via} -b 4 -e 4M -f {2 if FULL else 16} -n 1 -w 0"
    return [finish(rank) for rank in launched(perf, (sweep, {}), (sweep, {name: value}), (sweep, {}))]


@HOST_VIAS
@pytest.mark.parametrize(("name", "value"), MAY_DIFFER.items())
def test_a_setting_that_may_differ_gives_right_results(perf, via, name, value):
    runs = sweep_with_a_setting_on_rank_1(perf, via, name, value)
    assert all_right(runs[0], "all_reduce") and [run.status for run in runs] == [0] * 3


@pytest.mark.parametrize(("name", "value"), MUST_BE_EQUAL.items())
def test_a_setting_that_must_be_equal_is_named_on_every_rank(perf, name, value):
    for run in sweep_with_a_setting_on_rank_1(perf, "engine", name, value):
        run.fails(6, f"{name} is ", f"but {value} on rank 1")


@pytest.mark.parametrize("via", ["engine", "collnet"])
@pytest.mark.parametrize("size", ["4m", "4MiB", "1000003", "4099"])
def test_any_size_that_is_accepted_works(perf, via, size):
    passes(perf, f"--ranks 3 --via {via} -d double", SENNIT_BLOCK_SIZE=size)


@pytest.mark.parametrize("name", ["SENNIT_BLOCK_SIZE", "NCCL_BUFFSIZE"])
@pytest.mark.parametrize("size", ["-1", "abc", "63", "99999999999G"])
def test_any_other_size_is_refused_by_name(perf, name, size):
    perf(f"all_reduce --ranks 2 --via ring {SIZES}", **{name: size}).fails(6, name, size)
