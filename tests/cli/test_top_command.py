"""`sennit top` and the warnings of a stall, on real ranks."""

import contextlib
import json
import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sennit_command import BUILD, DEADLINE, SENNIT, execute, start, succeeded

LIBRARY = BUILD / "lib/libnccl-net-sennit.so"
NOBODY = 65534
MIB = 1 << 20

# Does what its input says, and answers each line with the status.
RANK = f"""
import ctypes, sys
from ctypes import byref, c_uint64, c_void_p
sennit, group, request = ctypes.CDLL("{LIBRARY}"), c_void_p(), c_void_p()
data = ctypes.create_string_buffer({8 * MIB})
count, float32 = c_uint64(len(data) // 4), 7
def all_reduce():
    return sennit.sennit_all_reduce(group, data, data, count, float32, 0, 0, None)
def post_all_reduce(priority):
    return sennit.sennit_all_reduce(group, data, data, count, float32, 0, priority, byref(request))
def wait():
    return sennit.sennit_wait(request)
def set_timeout(seconds):
    return sennit.sennit_group_set_timeout(group, ctypes.c_double(seconds))
print(sennit.sennit_init_from_environment(byref(group)), flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""


def order(ranks, call):
    for rank in ranks:
        rank.stdin.write(call + "\n")
        rank.stdin.flush()
    return [int(rank.stdout.readline()) for rank in ranks]


@pytest.fixture
def launch():
    """Starts a job of `size` ranks, or the given command as each."""
    started = []

    def launch_job(size, variables=None, command=None):
        reservation.bind(("127.0.0.1", 0))
        job = {"WORLD_SIZE": str(size), "SENNIT_RENDEZVOUS": f"127.0.0.1:{reservation.getsockname()[1]}"}
        job |= {"NCCL_SOCKET_IFNAME": "lo"} | (variables or {})
        for rank in range(size):
            words = command or [sys.executable, "-c", RANK]
            started.append(start(words, job | {"RANK": str(rank)}, stdin=subprocess.PIPE))
        assert command or [rank.stdout.readline() for rank in started] == ["0\n"] * size
        return started

    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield launch_job
    for process in started:
        process.kill()
        process.communicate()


def endpoints_of(process):
    report = json.loads(succeeded(execute([SENNIT, "top", "--json", "--interval", "0.2"])).stdout)
    return [endpoint for endpoint in report["endpoints"] if endpoint["pid"] == process.pid]


def await_endpoint(process, condition=lambda endpoint: True):
    deadline = time.monotonic() + 60
    while True:
        seen = endpoints_of(process)
        if found := [endpoint for endpoint in seen if not endpoint["trouble"] and condition(endpoint)]:
            return found[0]
        assert time.monotonic() < deadline, seen


def text_of(process):
    await_endpoint(process)
    report = succeeded(execute([SENNIT, "top", "--interval", "0.2"])).stdout
    return re.search(rf"  process {process.pid} .*\n(?:    .*\n)*", report)[0]


@pytest.mark.parametrize(("transport", "name"), [("shm", "shared memory"), ("tcp", "tcp 127.0.0.1 (lo)")])
def test_each_rail_counts_what_it_carried(launch, transport, name):
    ranks = launch(2, {"SENNIT_TRANSPORT": transport})
    assert order(ranks, "all_reduce() or all_reduce() or all_reduce()") == [0, 0]
    for rank, process in enumerate(ranks):
        endpoint = await_endpoint(process)
        (rail,) = endpoint["rails"]
        assert rail["name"] == name and rail["lost"] == 0
        # Between two ranks, an all-reduce sends half of its buffer twice.
        assert 24 * MIB <= rail["sent_bytes"] < 24.1 * MIB and 24 * MIB <= rail["received_bytes"] < 24.1 * MIB
        (group,) = endpoint["activities"]
        assert (group["rank"], group["ranks"], group["operation"], endpoint["queues"]) == (rank, 2, None, [])


def test_a_waiting_rank_shows_its_queue_and_whom_it_waits_for(launch):
    """In one block, rank 1's third is too large to be sent before it asks."""
    ranks = launch(3, {"SLURM_JOB_ID": "41", "SENNIT_BLOCK_SIZE": str(8 * MIB)})
    assert order([ranks[0], ranks[2]], "post_all_reduce(5)") == [0, 0]
    endpoint = await_endpoint(ranks[0], lambda seen: seen["activities"][0]["still_seconds"] >= 1)
    (group,), (queue,) = endpoint["activities"], endpoint["queues"]
    assert endpoint["job"] == "slurm 41"
    assert group["operation"] == f"all-reduce of {2 * MIB} float32 (sum)"
    assert re.fullmatch(r"rank 1|ranks 1, 2", group["waits_for"])
    assert (queue["priority"], queue["operations"]) == (5, 1)
    assert queue["bytes"] == pytest.approx(8 * MIB / 3, rel=0.01)
    (late,) = await_endpoint(ranks[1])["activities"]
    assert (late["name"], late["started"], late["operation"]) == (group["name"], group["started"] - 1, None)
    assert re.search(r"queue at priority 5 +1 open.*\n.*rank 0 of 3.*\n +waits for rank.*STILL for", text_of(ranks[0]))


def test_a_stopped_rank_is_shown_from_both_sides_and_carries_on(launch):
    ranks = launch(2)
    ranks[1].send_signal(signal.SIGSTOP)
    order(ranks[:1], "post_all_reduce(0)")
    await_endpoint(ranks[0], lambda seen: seen["activities"][0]["waits_for"] == "rank 1, from which no heartbeat comes")
    assert "it is stopped" in endpoints_of(ranks[1])[0]["trouble"]
    ranks[1].send_signal(signal.SIGCONT)
    assert order(ranks[1:], "all_reduce()") + order(ranks[:1], "wait()") == [0, 0]


def test_a_failure_is_shown_with_its_cause(launch):
    ranks = launch(2)
    ranks[1].kill()
    assert order(ranks[:1], "all_reduce()") != [0]
    assert re.search("rails lost: 1\n.*FAILED: .*rank 1", text_of(ranks[0]))


def test_nccl_traffic_is_shown_by_peer_with_its_rate(launch):
    command = [BUILD / "bin/all_reduce_perf", *shlex.split("--via ring -b 1M -e 1M -N 0 -c 0 -n 1000")]
    ranks = launch(2, {"NCCL_NET_PLUGIN": str(LIBRARY), "SENNIT_TRANSPORT": "tcp"}, command)

    def is_busy(endpoint):
        names = sorted(" ".join(one["name"].split()[:4]) for one in endpoint["activities"] if one["started"] > 0)
        expected = [f"NCCL {way} process {ranks[1].pid}" for way in ("from", "to")]
        return names == expected and (endpoint["rails"][0]["sent_bytes_per_second"] or 0) > MIB / 10

    await_endpoint(ranks[0], is_busy)


def test_prometheus_reads_the_page_whatever_the_job_is_called(launch):
    ranks = launch(2, {"SLURM_JOB_ID": 'a"b\\c\nd\x1b\udcff'})
    order(ranks, "all_reduce()")
    order(ranks[:1], "post_all_reduce(3)")
    await_endpoint(ranks[0])
    page = succeeded(execute([SENNIT, "top", "--prometheus"])).stdout
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    mine = {sample.name: sample for sample in samples if sample.labels["pid"] == str(ranks[0].pid)}
    assert len(mine) == 8 and page.isascii()
    assert mine["sennit_sent_bytes_total"].value >= 8 * MIB
    assert mine["sennit_sent_bytes_total"].labels["run"] == r'slurm a"b\c\x0ad\x1b\xff'
    assert (mine["sennit_open_operations"].value, mine["sennit_open_operations"].labels["priority"]) == (1, "3")


def test_on_a_terminal_it_redraws_until_interrupted():
    screen, terminal = pty.openpty()
    process = start([SENNIT, "top", "--interval", "0.2"], stdout=terminal)
    drawn = b""
    while drawn.count(b"\x1b[H") < 3:
        assert select.select([screen], [], [], 60)[0], drawn
        drawn += os.read(screen, 65536)
    process.terminate()
    process.communicate(timeout=DEADLINE)
    os.close(screen)
    os.close(terminal)
    assert process.returncode == -signal.SIGTERM


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_told_nothing(launch):
    (rank,) = launch(1)
    name = f"\0sennit-status-0-{rank.pid}-{await_endpoint(rank)['endpoint']}"

    def answer_to(user):
        with socket.socket(socket.AF_UNIX) as caller:
            os.seteuid(user)
            try:
                caller.connect(name)
            finally:
                os.seteuid(0)
            return caller.recv(100)

    assert answer_to(NOBODY) == b""
    assert answer_to(0).startswith(b"sennit-status 1\n")


def test_a_damaged_answer_is_reported():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0sennit-status-{os.geteuid()}-{os.getpid()}-0")
        listener.listen()
        listener.settimeout(0.05)
        top = start([SENNIT, "top", "--interval", "0.2"])
        while top.poll() is None:
            with contextlib.suppress(OSError), listener.accept()[0] as caller:
                caller.sendall(b"sennit-status 1\nrail\t\x1b[2J\nend\n")
    assert f"process {os.getpid()}: its answer is damaged or incomplete\n" in top.communicate()[0]


@pytest.mark.parametrize("flags", ["--interval 0", "--interval nan", "--interval soon", "--json --prometheus"])
def test_bad_flags_are_refused(flags):
    done = execute([SENNIT, "top", *flags.split()])
    assert done.returncode == 2 and flags.split()[0] in done.stderr


def test_a_silent_rank_is_named_before_it_is_given_up(launch):
    ranks = launch(2, {"SENNIT_TIMEOUT": "9"})
    order(ranks, "set_timeout(600)")  # as PyTorch does
    ranks[1].send_signal(signal.SIGSTOP)
    order(ranks[:1], "post_all_reduce(0)")
    assert "has waited 6 s for rank 1, from which no heartbeat comes" in ranks[0].stderr.readline()
    assert order(ranks[:1], "wait()") != [0]


def test_under_nccl_a_stall_is_a_warning_before_it_is_an_error(launch):
    command = [BUILD / "bin/all_reduce_perf", *shlex.split("--via ring -b 64K -e 64K -N 0 -c 0 -n 100000000")]
    ranks = launch(2, {"NCCL_NET_PLUGIN": str(LIBRARY), "SENNIT_TIMEOUT": "8"}, command)
    await_endpoint(ranks[0], lambda seen: sum(one["started"] for one in seen["activities"] if not one["ranks"]) > 1000)
    ranks[1].send_signal(signal.SIGSTOP)
    out, err = ranks[0].communicate(timeout=DEADLINE)
    assert ranks[0].returncode != 0 and f"still waiting for process {ranks[1].pid} " in out + err, out + err
