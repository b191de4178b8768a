"""The backend among signals, stopped ranks, forked children, few descriptors and scripts that end untidily."""

import hashlib
import os
import random
import resource
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from in_a_rank import store, total, wait_until

from sennit import _backend, _native

TRANSPORTS = pytest.mark.parametrize("transport", ["shm", "tcp"])
LARGE = 500_009


def checked_all_reduce(count=LARGE, group=None):
    pattern, size = torch.arange(count), dist.get_world_size()
    tensor = pattern + dist.get_rank()
    dist.all_reduce(tensor, group=group)
    assert torch.equal(tensor, pattern * size + sum(range(size))), "wrong sums"


def show(outcomes):
    return "\n".join(map(str, outcomes))


def work_until_rank_2_dies(rank, size):
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it
    checked_all_reduce()
    if rank == 2:
        others = [int(store().get(f"pid {other}")) for other in (0, 1, 3)]
        if os.fork() == 0:
            # It outlives the survivors, so they cannot have learnt anything from its end.
            while any(Path(f"/proc/{pid}").exists() for pid in others):
                time.sleep(0.05)
            os._exit(0)
        dist.all_reduce(torch.arange(LARGE), async_op=True)
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
        store().set(f"pid {rank}", str(os.getpid()))
        while True:
            checked_all_reduce()
    # A survivor that left now could be named in its place.
    store().set(f"{rank} knows", "")
    store().wait(["0 knows", "1 knows", "3 knows"])


@TRANSPORTS
def test_a_living_child_does_not_hide_a_killed_rank(transport):
    variables = {"SENNIT_TRANSPORT": transport, "SENNIT_TIMEOUT": 10_000, "SENNIT_ALGORITHM": "ring"}
    outcomes = ranks.launch(work_until_rank_2_dies, 4, backend="sennit", env=variables)
    assert [outcome.status for outcome in outcomes] == [0, 0, -signal.SIGKILL, 0], show(outcomes)


def train_with_forked_workers(rank, size):
    """Each epoch forks two workers, which exit in mid-run."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(LARGE, 1, bias=False))
    samples = [torch.full((LARGE,), float(rank + step)) for step in range(4)]
    loader = torch.utils.data.DataLoader(samples, num_workers=2, multiprocessing_context="fork")
    for _ in range(3):
        for step, batch in enumerate(loader):
            model.zero_grad()
            model(batch).sum().backward()
            assert (model.module.weight.grad == step + 0.5).all(), "wrong gradients"


@TRANSPORTS
def test_forked_workers_disturb_no_training(transport):
    ranks.run(train_with_forked_workers, 2, backend="sennit", env={"SENNIT_TRANSPORT": transport})


def wait_for_a_stopped_rank(rank, size, file):
    dist.init_process_group("sennit", store=dist.FileStore(file, size), rank=rank, world_size=size)
    pids = [None] * size
    dist.all_gather_object(pids, os.getpid())
    if rank == 1:
        store().wait(["0 is ready"])
        os.kill(os.getpid(), signal.SIGSTOP)
    else:
        store().set("0 is ready", "")
    try:
        with pytest.raises(dist.DistBackendError, match=f"rank {1 - rank} is gone") as caught:
            checked_all_reduce()
    finally:
        os.kill(pids[1], signal.SIGCONT)
    return str(caught.value)


@TRANSPORTS
def test_a_stopped_rank_is_named_and_fails_too_when_it_wakes(transport, tmp_path):
    variables = {"SENNIT_TRANSPORT": transport, "SENNIT_TIMEOUT": 5}
    waiter, _ = ranks.run(wait_for_a_stopped_rank, 2, str(tmp_path / "store"), env=variables)
    assert "no heartbeat for 5 s" in waiter


def work_under_a_timer(rank, size, file):
    ticks = []
    signal.signal(signal.SIGALRM, lambda *_: ticks.append(None))  # without SA_RESTART
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    for round_ in range(50 if ranks.FULL else 4):
        dist.init_process_group("sennit", store=dist.FileStore(f"{file}{round_}", size), rank=rank, world_size=size)
        checked_all_reduce(1)
        checked_all_reduce()
        dist.destroy_process_group()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return len(ticks)


@TRANSPORTS
def test_timer_signals_interrupt_nothing(transport, tmp_path):
    assert all(ranks.run(work_under_a_timer, 3, tmp_path / "store", env={"SENNIT_TRANSPORT": transport}))


def end_untidily(rank, size, ending):
    checked_all_reduce()
    if rank == 0 and ending == "rank 0 destroys":
        dist.destroy_process_group()
    if rank == 1 and ending == "rank 1 raises":
        raise ValueError("the script's own error")


@pytest.mark.parametrize("ending", ["rank 0 destroys", "nobody destroys", "rank 1 raises"])
def test_a_rank_that_did_its_work_ends_well_whatever_the_others_do(ending):
    for round_ in range(50 if ranks.FULL else 2):
        variables = {"SENNIT_TRANSPORT": ["shm", "tcp"][round_ % 2]}
        outcomes = ranks.launch(end_untidily, 3, ending, backend="sennit", env=variables)
        assert [outcome.status for outcome in outcomes] == [0, int(ending == "rank 1 raises"), 0], show(outcomes)
        assert outcomes[0].stderr == outcomes[2].stderr == "", show(outcomes)


def resources():
    shared_mappings = Path("/proc/self/maps").read_text().count(" rw-s ")
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), shared_mappings


def make_many_groups(rank, size):
    checked_all_reduce(1000, dist.new_group())
    before = resources()
    for _ in range(8 if ranks.FULL else 1):
        groups = [dist.new_group() for _ in range(64)]
        for group in groups:
            checked_all_reduce(1000, group)
        for group in groups:
            dist.destroy_process_group(group)
    wait_until(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))
    dist.barrier()


@TRANSPORTS
def test_destroyed_groups_leave_nothing_behind(transport):
    ranks.run(make_many_groups, 2, backend="sennit", env={"SENNIT_TRANSPORT": transport})


def idle_then_wait(rank, size):
    for group in [dist.new_group() for _ in range(8)]:
        total(1, group)
    if rank == 1:
        store().wait(["0 has idled"])
        time.sleep(1)
    before = time.process_time()
    if rank == 0:
        time.sleep(1)
        store().set("0 has idled", "")
    total(1)
    return time.process_time() - before


@TRANSPORTS
def test_idle_groups_and_a_waiting_rank_sleep(transport):
    """A thread that spun through either second would use all that it could get."""
    assert ranks.run(idle_then_wait, 2, backend="sennit", env={"SENNIT_TRANSPORT": transport})[0] < 0.05 * 2


def disagree_in_each_field(rank, size):
    odd = rank == size - 1
    calls = {
        ("17", str(LARGE)): lambda group: dist.all_reduce(torch.ones(LARGE if odd else 17), group=group),
        ("int32", "float32"): lambda group: dist.all_reduce(
            torch.ones(8, dtype=torch.int32 if odd else None), group=group
        ),
        ("sum", "max"): lambda group: dist.all_reduce(
            torch.ones(8), dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM, group
        ),
        ("root 0", "root 1"): lambda group: dist.broadcast(torch.ones(8), int(odd), group),
        ("all-reduce", "barrier"): lambda group: (
            dist.barrier(group) if odd else dist.all_reduce(torch.ones(8), group=group)
        ),
    }
    for both_sides, call in calls.items():
        group = dist.new_group()
        dist.barrier()
        with pytest.raises(dist.DistBackendError, match="disagree") as caught:
            call(group)
        assert all(side in str(caught.value) for side in both_sides), caught.value
    dist.barrier()


def test_every_kind_of_disagreement_shows_both_sides():
    ranks.run(disagree_in_each_field, 3, backend="sennit")


def start_with_a_setting_on_rank_1(rank, size, file, name, value):
    os.environ.update({name: value} if rank == 1 else {})
    with pytest.raises((ValueError, dist.DistBackendError), match=name) as caught:
        dist.init_process_group("sennit", store=dist.FileStore(file), rank=rank, world_size=size)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"), [("SENNIT_ALGORITHM", "ring"), ("SENNIT_BLOCK_SIZE", "1000003"), ("SENNIT_BLOCK_SIZE", "abc")]
)
def test_a_setting_that_differs_or_is_bad_on_one_rank_is_named_on_all(name, value, tmp_path):
    for error in ranks.run(start_with_a_setting_on_rank_1, 2, str(tmp_path / "store"), name, value):
        assert value in error


def add_small_floats(rank, size):
    for count in (1, 1009, 100_003):
        tensor = torch.full((count,), 256 if rank == 0 else 1, dtype=torch.bfloat16)
        dist.all_reduce(tensor)
        assert (tensor == 264).all(), tensor  # 263, rounded once; rounding at each hop leaves 256
    digests = set()
    for _ in range(20 if ranks.FULL else 3):
        tensor = torch.randn(100_003, generator=torch.Generator().manual_seed(rank))
        time.sleep(random.SystemRandom().random() / 100)
        dist.all_reduce(tensor)
        digests.add(hashlib.sha256(tensor.numpy()).hexdigest())
    return digests


def test_sums_are_rounded_once_and_repeat_on_every_rank():
    assert len(set().union(*ranks.run(add_small_floats, 8, backend="sennit"))) == 1


def pass_more_than_two_gib(rank, size):
    rows = torch.arange(251, dtype=torch.uint8).remainder(64).repeat((1 << 31) // 251 + 1, 1).add_(rank)
    dist.all_reduce(rows)
    sums = torch.arange(251, dtype=torch.uint8).remainder(64) * 2 + 1
    assert torch.equal(rows.amin(0), sums) and torch.equal(rows.amax(0), sums), "wrong sums"


@pytest.mark.skipif(not ranks.FULL, reason="buffers of several GiB are for make test-full")
def test_a_tensor_may_have_more_elements_than_an_int_counts():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 8 << 30:
        pytest.skip("too little memory for two buffers of 2 GiB")
    ranks.run(pass_more_than_two_gib, 2, backend="sennit")


def connected_store(rank):
    """A FileStore would need a descriptor of its own for each call."""
    if rank != 0:
        return dist.TCPStore("127.0.0.1", int(store().get("port")))
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    store().set("port", str(server.port))
    return server


def start_with_few_descriptors(rank, size):
    """Each round leaves rank 1 one more, until they are enough."""
    limits, errors = resource.getrlimit(resource.RLIMIT_NOFILE), []
    _native.load("backend")
    connected = connected_store(rank)
    for spare in range(2, 32):
        store_ = dist.PrefixStore(f"{spare} spare", connected)
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) - 1 + spare, limits[1]))
        try:
            backend = _backend.create(store_, rank, size, timedelta(seconds=60))
        except dist.DistBackendError as error:
            errors.append(str(error))
            continue
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        tensor = torch.ones(LARGE)
        assert backend.allreduce([tensor]).wait() and (tensor == size).all(), "wrong sums"
        dist.barrier()  # rank 0 serves the store
        return errors
    raise AssertionError(errors)


def test_too_few_descriptors_are_named_and_a_later_start_works():
    errors = ranks.run(start_with_few_descriptors, 2, backend="gloo", env={"SENNIT_TIMEOUT": 5})[1]
    assert errors and all("ulimit -n" in error for error in errors), errors
