"""How groups start, fail and end."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from in_a_rank import store, total, wait_until

from sennit import _backend

LARGE = 2_000_003
BRIEF = timedelta(seconds=0.3)


def engine_threads():
    names = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # it has just ended
            names.append(Path("/proc/self/task", task, "comm").read_text())
    return names.count("sennit\n")


def sub_groups(rank, size):
    dist.barrier()
    descriptors = len(os.listdir("/proc/self/fd"))
    seen = []
    for members in ([0, 1], [1, 2], [2], [0, 1, 2]) * 5:
        group = dist.new_group(members)
        seen.append(total(2**rank, group) if rank in members else _backend.of(group))
    shared = engine_threads() == 1 and len(os.listdir("/proc/self/fd")) <= descriptors + 4

    halves = dist.split_group(split_ranks=[[0, 2], [1]])
    seen.append(total(2**rank, halves))
    dist.destroy_process_group(halves)
    alone = dist.split_group(split_ranks=[[1]])
    seen.append(total(2**rank, alone) if rank == 1 else _backend.of(alone))
    seen.append(_backend.of(dist.new_group(backend="gloo")))
    if rank != 1:
        seen.append(total(2**rank, dist.new_group([0, 2], use_local_synchronization=True)))
    return shared, seen[16:], total(1)


def test_sub_groups_share_one_engine():
    assert ranks.run(sub_groups, 3, backend="sennit") == [
        (True, [3, None, None, 7, 5, None, None, 5], 3),
        (True, [3, 6, None, 7, 2, 2, None], 3),
        (True, [None, 6, 4, 7, 5, None, None, 5], 3),
    ]


def start_again_and_again(rank, size):
    kept = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), size, rank == 0)
    for backend in ("sennit", "cpu:sennit") * 3:
        dist.init_process_group(backend, store=kept, rank=rank, world_size=size)
        world = dist.group.WORLD
        assert total(1) == size and _backend.of(world) is not None
        dist.destroy_process_group()
        wait_until(lambda: engine_threads() == 0)  # the kernel lists a joined thread a little longer
    with pytest.raises(dist.DistBackendError, match="has been destroyed"):
        world.allreduce([torch.ones(1)])


def test_a_store_can_be_used_again():
    ranks.run(start_again_and_again, 2)


def start_alone(rank, size):
    with pytest.raises(dist.DistBackendError, match="ranks 1, 2 did not come"):
        _backend.create(dist.HashStore(), 0, 3, BRIEF)


def test_start_up_names_the_missing_ranks():
    ranks.run(start_alone, 1)


def start_with(rank, size, variables):
    os.environ.update(variables if rank == 1 else {})
    try:
        dist.init_process_group("sennit")
    except (ValueError, dist.DistBackendError) as error:
        time.sleep(2 if rank == 0 else 0)  # it hosts the store
        return str(error)
    return total(1), os.environ["NCCL_SOCKET_IFNAME"]


def test_gloos_interface_counts_only_while_nccls_is_unset():
    for error in ranks.run(start_with, 2, {"GLOO_SOCKET_IFNAME": "l", "NCCL_SOCKET_IFNAME": ""}):
        assert "rank 1 cannot start" in error and "'=l'" in error
    assert "GLOO_SOCKET_IFNAME" in error
    assert ranks.run(start_with, 2, {"GLOO_SOCKET_IFNAME": "missing0"}) == [(2, "lo")] * 2
    assert ranks.run(start_with, 2, {"NCCL_SOCKET_IFNAME": ""}) == [(2, "lo"), (2, "")]


def in_debug_mode(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    dist.init_process_group("sennit")
    dist.send(torch.ones(1), 1) if rank == 0 else dist.recv(torch.ones(1), 0)
    _backend.of(dist.group.WORLD).sum(torch.ones(1), -1).wait()
    assert total(1) == 2
    with pytest.raises(RuntimeError, match="Detected mismatch between collectives"):
        dist.all_reduce(torch.ones(1 + rank))
    dist.barrier()


def test_pytorchs_debug_wrapper():
    ranks.run(in_debug_mode, 2)


def disagree(rank, size):
    dense, sparse = dist.new_group(), dist.new_group()
    with pytest.raises(dist.DistBackendError, match=r"disagree.* of \d float32.* of \d float32"):
        dist.all_reduce(torch.ones(3 + rank), group=dense)
    with pytest.raises(dist.DistBackendError, match="rank 0 and rank 1 disagree"):
        dist.all_reduce(torch.ones(3 + rank).to_sparse(), group=sparse)
    with pytest.raises(dist.DistBackendError, match="disagree"):
        dist.barrier(dense)
    return total(1)


def test_ranks_that_disagree_are_told_and_other_groups_work_on():
    assert ranks.run(disagree, 2, backend="sennit") == [2, 2]


def one_rank_is_late(rank, size):
    collective, barrier, monitored, receive, listening = (dist.new_group() for _ in range(5))
    for group in (collective, receive, listening):
        group.set_timeout(BRIEF)
    listener = dist.irecv(torch.empty(1), 2, group=listening) if rank == 0 else None
    if rank != 2:
        with pytest.raises(dist.DistBackendError, match=r"waited 0\.3 s for (rank 2|ranks [01], 2)"):
            total(1, collective)
        options = dist.BarrierOptions()
        options.timeout = BRIEF
        with pytest.raises(RuntimeError, match=r"waited 0\.3 s for (rank 2|ranks [01], 2)"):
            barrier.barrier(options).get_future().wait()
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="Ranks 1, 2 failed to pass monitoredBarrier in 300 ms"):
            dist.monitored_barrier(monitored, BRIEF, wait_all_ranks=True)
        with pytest.raises(dist.DistBackendError, match=r"timed out after 0\.3 s waiting for rank 2"):
            dist.recv(torch.empty(1), 2, group=receive)
    dist.barrier()
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match="failed to pass monitoredBarrier"):
            dist.monitored_barrier(monitored)
    # A receive that nobody waits for outlasts the timeout.
    if rank == 2:
        dist.send(torch.ones(1), 0, group=listening)
    if rank == 0:
        listener.wait(timedelta(seconds=60))
    dist.barrier()


def test_timeouts_name_the_late_rank():
    ranks.run(one_rank_is_late, 3, backend="sennit")


def one_rank_dies(rank, size):
    other, anyone = dist.new_group(), dist.new_group()
    dist.barrier()
    if rank == 2:
        store().wait(["0 waits", "1 waits"])
        os.kill(os.getpid(), signal.SIGKILL)
    work = dist.all_reduce(torch.ones(LARGE), async_op=True)
    future = dist.barrier(other, async_op=True).get_future()
    receive = dist.irecv(torch.ones(1), group=anyone)
    store().set(f"{rank} waits", "")
    for wait in (work.wait, receive.wait, dist.barrier):
        with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
            wait()
    with pytest.raises(RuntimeError, match="rank 2 is gone"):
        future.wait()
    assert work.is_completed()
    store().set(f"{rank} knows", "")
    store().wait(["0 knows", "1 knows"])
    dist.destroy_process_group()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_dead_rank_is_named(transport):
    outcomes = ranks.launch(one_rank_dies, 3, backend="sennit", env={"SENNIT_TRANSPORT": transport})
    assert [outcome.status for outcome in outcomes] == [0, 0, -signal.SIGKILL], "\n".join(map(str, outcomes))


def abort_a_wait(rank, size):
    receive = dist.irecv(torch.ones(1), 1 - rank)
    if rank == 0:
        store().wait(["1 has posted"])
        threading.Timer(0.2, dist.group.WORLD.abort).start()
    store().set(f"{rank} has posted", "")
    with pytest.raises(dist.DistBackendError, match="rank 0 aborted the group"):
        receive.wait()
    dist.destroy_process_group()


def test_abort_ends_the_waits_of_all_ranks():
    ranks.run(abort_a_wait, 2, backend="sennit")


def interrupted(rank, size, destroys):
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match="rank 0"):
            dist.recv(torch.ones(1), 0)
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        dist.barrier()
    finally:
        if destroys:
            dist.destroy_process_group()


@pytest.mark.parametrize("destroys", [False, True])
def test_ctrl_c_ends_a_wait_and_then_the_process(destroys):
    first, second = ranks.launch(interrupted, 2, destroys, backend="sennit", deadline=60)
    assert first.status == -signal.SIGINT and "KeyboardInterrupt" in first.error, str(first)
    assert second.ok, str(second)


def leave_with_work_in_flight(rank, size, destroys):
    backend = _backend.of(dist.group.WORLD)
    tensor, block = torch.ones(LARGE), torch.ones(LARGE)
    if rank == 1:
        store().wait(["rank 0 leaves"])
        time.sleep(0.3)
    works = [dist.all_reduce(tensor, async_op=True), backend.hold(block, -1).release(-1)]
    works[0].get_future().then(lambda _: print("the callback ran"))
    if rank == 0:
        dist.irecv(torch.ones(1), 1)  # never matched
        store().set("rank 0 leaves", "")
    if destroys:
        dist.destroy_process_group()
    if destroys or rank == 1:
        assert all(work.wait() for work in works) and tensor.min() == block.min() == 2


@pytest.mark.parametrize("destroys", [False, True])
def test_leaving_lets_open_collectives_end(destroys):
    for outcome in ranks.succeed(leave_with_work_in_flight, 2, destroys, backend="sennit"):
        assert outcome.stdout == "the callback ran\n" and outcome.stderr == ""


def use_the_group_in_an_exit_handler(rank, size):
    def last_words():
        print(dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda f: f.value()[0].item()).wait())

    atexit.register(last_words)  # runs after the backend's own
    dist.init_process_group("sennit")
    listening = dist.new_group()

    def listen():
        with pytest.raises(dist.DistBackendError):
            dist.recv(torch.ones(1), group=listening)

    threading.Thread(target=listen, daemon=True).start()


def test_exit_handlers_and_daemon_threads():
    outcomes = ranks.succeed(use_the_group_in_an_exit_handler, 2)
    assert [outcome.stdout for outcome in outcomes] == ["2.0\n"] * 2


FAILING_JOB = """
import sys, time
from datetime import timedelta
import torch, torch.distributed as dist

def rank(number, store, destroys):
    dist.init_process_group("sennit", f"file://{store}", timedelta(hours=1), 2, number)
    if number == 1:
        time.sleep(3600)
    try:
        dist.all_reduce(torch.ones(1), async_op=True)
        raise ValueError("the script's own error")
    finally:
        if destroys:
            dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, (sys.argv[1], sys.argv[2] == "True"), 2)
"""


@pytest.mark.parametrize("destroys", [False, True])
def test_a_spawned_rank_that_raises_does_not_wait_for_its_peers(tmp_path, destroys):
    (tmp_path / "job.py").write_text(FAILING_JOB)
    command = [sys.executable, tmp_path / "job.py", tmp_path / "store", str(destroys)]
    variables = os.environ | {"NCCL_SOCKET_IFNAME": "lo"}
    job = subprocess.run(command, capture_output=True, text=True, timeout=180, env=variables, check=False)
    assert job.returncode == 1 and "the script's own error" in job.stderr


class Forked(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with pytest.raises(dist.DistBackendError, match="forked child"):
            dist.barrier()
        return dist.get_rank()


def fork_with_work_in_flight(rank, size):
    if rank == 1:
        store().wait(["forked"])
    tensor = torch.ones(LARGE, 2).t()
    work = dist.all_reduce(tensor, async_op=True)
    loader = torch.utils.data.DataLoader(Forked(), num_workers=1, multiprocessing_context="fork")
    assert [int(item) for item in loader] == [rank] * 2
    if (child := os.fork()) == 0:
        dist.destroy_process_group()
        dist.init_process_group("sennit", store=dist.HashStore(), rank=0, world_size=1)
        raise SystemExit(40 + dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].int().item())
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    store().set("forked", "")
    work.wait()
    return status, tensor.min().item(), total(1)


def test_forked_children_disturb_nothing():
    assert ranks.run(fork_with_work_in_flight, 2, backend="sennit") == [(41, 2, 2)] * 2


def forked_rank(rank, file):
    dist.init_process_group("sennit", init_method=f"file://{file}", rank=rank, world_size=2)
    tensor = torch.ones(LARGE)
    work = dist.all_reduce(tensor, async_op=True)
    assert rank == 0 or (work.wait() and tensor.min() == 2)


def fork_the_ranks(rank, size, file):
    children = [multiprocessing.get_context("fork").Process(target=forked_rank, args=(r, file)) for r in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_ranks_that_multiprocessing_forked_finish_their_work(tmp_path):
    assert ranks.run(fork_the_ranks, 1, tmp_path / "store") == [[0, 0]]
