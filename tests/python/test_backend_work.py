"""Calls in flight: Work, futures, their order, point-to-point calls, and the overlap layer's blocks."""

import gc
import threading
import time
import weakref
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist

from sennit import _backend

LARGE = 1_000_003


def store():
    return dist.distributed_c10d._get_default_store()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def life_of_a_work(rank, size):
    tensor = torch.ones(3, 2).t()
    if rank == 1:
        store().wait(["rank 0 has waited"])
    before = time.monotonic()
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        assert not work.is_completed() and not work.get_future().done() and _backend.finished_at(work) is None
        with pytest.raises(dist.DistBackendError, match=r"timed out after 0\.05 s"):
            work.wait(timedelta(milliseconds=50))
        with pytest.raises(RuntimeError, match="no result yet"):
            work.result()
        store().set("rank 0 has waited", "")
    waiters = [threading.Thread(target=work.wait) for _ in range(3)]
    for waiter in waiters:
        waiter.start()
    assert work.wait() and work.is_completed() and work.get_future().done()
    assert before <= _backend.finished_at(work) <= time.monotonic()
    assert work.result()[0] is tensor and tensor.sum() == 12 and work.get_future_result().wait() == 0
    for waiter in waiters:
        waiter.join()

    polled = dist.all_reduce(tensor, async_op=True)
    eventually(polled.is_completed)
    assert tensor.sum() == 24

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(tensor)
    assert "sennit:all_reduce" in {event.name for event in profile.events()}


def test_life_of_a_work():
    ranks.run(life_of_a_work, 2, backend="sennit")


def dropped_works(rank, size):
    kept = torch.ones(2, LARGE).t()
    dist.all_reduce(kept, async_op=True)
    forgotten = torch.ones(LARGE)
    memory = weakref.ref(forgotten.untyped_storage())
    dist.all_reduce(forgotten, async_op=True)
    replaced = torch.ones(LARGE)
    dist.all_reduce(replaced, async_op=True)
    replaced.data = torch.zeros(1)
    del forgotten
    gc.collect()
    eventually(lambda: bool((kept == 2).all()))
    dist.barrier()
    dist.barrier()
    assert memory() is None and replaced.tolist() == [0]


def test_a_dropped_work_ends_by_itself_and_lets_go_of_its_memory():
    ranks.run(dropped_works, 2, backend="sennit")


def callbacks_that_communicate(rank, size):
    def by_future(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    def blocking(future):
        dist.all_reduce(future.value()[0])
        return future.value()

    for _ in range(20):
        future = dist.all_reduce(torch.ones(1000), async_op=True).get_future()
        assert future.then(by_future).then(blocking).wait()[0][0] == 8

    # The first callback waits for a future that the program made, and that ends later.
    if rank == 1:
        store().wait(["chained"])
    first = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    second = dist.all_reduce(torch.ones(LARGE), async_op=True).get_future()
    both = first.then(lambda done: done.value()[0] + second.wait()[0][0])
    store().set("chained", "")
    assert both.wait() == 4

    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        dist.barrier(async_op=True).get_future().then(lambda _: 1 / 0).wait()
    dist.barrier()


def test_callbacks_may_start_collectives_and_wait():
    ranks.run(callbacks_that_communicate, 2, backend="sennit")


def unwaited_chains(rank, size):
    for tensor in (torch.ones(2, LARGE), torch.ones(LARGE, 2).t()):
        gathered = [torch.empty(2, LARGE) for _ in range(size)]
        dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(tensor[1], async_op=True)
        dist.all_gather(gathered, tensor, async_op=True)
        dist.all_reduce(gathered[0], async_op=True)
        dist.barrier()
        assert [part[:, -1].tolist() for part in gathered] == [[4, 8], [2, 4]], gathered


@pytest.mark.parametrize("backend", ["sennit", "sennit_in_order"])
def test_calls_on_one_tensor_keep_their_order_and_a_barrier_ends_them(backend):
    ranks.run(unwaited_chains, 2, backend=backend)


def threads_with_a_group_each(rank, size):
    def count_up(group, totals):
        for step in range(200):
            tensor = torch.full((1 + step * 50,), step)
            dist.all_reduce(tensor, group=group, async_op=True).get_future().wait() if step % 2 else dist.all_reduce(
                tensor, group=group
            )
            totals.append(int(tensor[-1]))

    totals = [[] for _ in range(3)]
    threads = [threading.Thread(target=count_up, args=(dist.new_group(), own)) for own in totals]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return totals


def test_threads():
    assert ranks.run(threads_with_a_group_each, 2, backend="sennit") == [[list(range(0, 400, 2))] * 3] * 2


def point_to_point(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    sent = [torch.full(shape, rank + 10.0 * tag) for tag, shape in enumerate([(), (0,), (3, 2), (LARGE, 2)])]
    got = [torch.empty(tensor.shape[::-1]).t() for tensor in sent]
    calls = [dist.P2POp(dist.isend, tensor, after, tag=tag) for tag, tensor in enumerate(sent)]
    calls += [dist.P2POp(dist.irecv, tensor, before, tag=tag) for tag, tensor in enumerate(got)][::-1]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    for tag, tensor in enumerate(got):
        assert (tensor == before + 10 * tag).all(), (tag, tensor)

    for count in (1, LARGE):
        tensor = torch.full((count,), rank + 1j)
        if rank > 0:
            dist.send(tensor, 0, tag=7)
        else:
            sources = [(dist.recv(tensor, tag=7), tensor[-1].item()) for _ in range(size - 1)]
            assert sorted(sources) == [(1, 1 + 1j), (2, 2 + 1j)], sources
        dist.barrier()

    pair = dist.new_group([1, 2])
    if rank == 1:
        work = dist.irecv(torch.empty(1), group=pair)
        with pytest.raises(RuntimeError, match="wait for it first"):
            work._source_rank()
        store().set("posted", "")
        assert work.get_future().wait()[0] == 5 and work._source_rank() == 1
        assert dist.recv(torch.empty(1), group=pair) == 2
    elif rank == 2:
        store().wait(["posted"])
        for _ in range(2):
            dist.send(torch.tensor([5.0]), 1, group=pair)
    dist.monitored_barrier()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_point_to_point(transport):
    ranks.run(point_to_point, 3, backend="sennit", env={"SENNIT_TRANSPORT": transport})


def blocks(rank, size):
    backend = _backend.of(dist.group.WORLD)
    inputs = [torch.randn(10007, generator=torch.Generator().manual_seed(peer)) for peer in range(size)]
    expected = sum(inputs[1:], inputs[0])
    tensor = inputs[rank].clone()
    first, second, third = tensor.split([5000, 2, 5005])
    held = backend.hold(first, -1)
    at_once = backend.hold(second, -2).release(-2)
    whole = backend.sum(third, -3)
    held.reduced.wait()
    offset, count = held.part
    assert torch.equal(first[offset : offset + count], expected[offset : offset + count])
    first[offset : offset + count] *= 2
    expected[:5000] *= 2
    for work in (held.release(-1), at_once, whole):
        work.wait()
    assert torch.equal(tensor, expected)
    with pytest.raises(ValueError, match="released already"):
        held.release(-1)
    with pytest.raises(ValueError, match="contiguous"):
        backend.hold(tensor[::2], -1)
    return backend.in_order, held.part


@pytest.mark.parametrize("backend", ["sennit", "sennit_in_order"])
def test_blocks_add_in_rank_order(backend):
    results = ranks.run(blocks, 3, backend=backend, env={"SENNIT_ALGORITHM": "ring"})
    assert results == [(backend != "sennit", part) for part in [(0, 1667), (1667, 1667), (3334, 1666)]]


def urgent_after_bulk(rank, size):
    backend = _backend.of(dist.group.WORLD)
    bulk = backend.sum(torch.ones(LARGE), -1)
    urgent = dist.all_reduce(torch.ones(1), async_op=True)
    urgent.wait()
    bulk.wait()
    return _backend.finished_at(urgent) < _backend.finished_at(bulk)


@pytest.mark.parametrize(("backend", "overtakes"), [("sennit", True), ("sennit_in_order", False)])
def test_a_scripts_collective_overtakes_blocks_unless_in_order(backend, overtakes):
    assert ranks.run(urgent_after_bulk, 2, backend=backend, rate="40mbit") == [overtakes] * 2


def send_after_bulk(rank, size):
    backend = _backend.of(dist.group.WORLD)
    large, small = torch.full((LARGE,), 1.0 - rank), torch.full((LARGE // 8,), 2.0 - 2 * rank)
    bulk = backend.receive_at(large, 0, -1) if rank else backend.send_at(large, 1, -1)
    usual = dist.irecv(small, 0) if rank else dist.isend(small, 1)
    usual.wait()
    bulk.wait()
    return _backend.finished_at(usual) < _backend.finished_at(bulk), large.mean().item(), small.mean().item()


def test_a_scripts_send_overtakes_one_of_low_priority():
    assert ranks.run(send_after_bulk, 2, backend="sennit", rate="40mbit") == [(True, 1, 2)] * 2
