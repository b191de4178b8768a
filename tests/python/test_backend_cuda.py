"""The backend on real CUDA tensors, whose GPU is a stand-in (fake_gpu.py)."""

import importlib.util
import os
import time
from pathlib import Path

import fake_gpu
import pytest
import ranks
import test_backend_collectives as collectives
import test_backend_training as training
import torch
import torch.distributed as dist

from sennit import _backend
from sennit._overlap.channel import open_channel

HOLDING = {"SENNIT_GPU_WAIT": "stream", "CUDA_MODULE_LOADING": "EAGER"}
WAITS = {"host": {}, "stream": HOLDING}
# backend_job.py has plain DDP and FSDP2.
WAYS = [training.ddp_with_views_and_a_search, training.zero, training.fsdp_with_replicas, training.tensor_parallel]


def run(function, size, *arguments, backend="sennit", **variables):
    return ranks.run(function, size, *arguments, backend=backend, env=variables, gpu=True)


def checks_for_a_real_gpu(rank, size, names):
    spec = importlib.util.spec_from_file_location("backend_job", Path(__file__).parents[1] / "gpu/backend_job.py")
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    torch.cuda.set_device(rank % torch.cuda.device_count())
    job = script.Job(torch.device("cuda", torch.cuda.current_device()), large=150_001)
    job.busy = lambda: fake_gpu.busy(torch.cuda.current_stream())
    for check in getattr(script, names):
        check(job)


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("checks", ["CALLS", "TRAINING"])
def test_the_checks_for_a_real_gpu_pass(checks, wait):
    run(checks_for_a_real_gpu, 2, checks, **WAITS[wait], FAKE_CUDA="devices=2")


@pytest.mark.parametrize("size", [1, 2, 3] if ranks.FULL else [3])
def test_every_type_reduction_and_layout(size):
    run(collectives.random_calls, size, "cuda")


def by_default_on_the_gpu(rank, size, function):
    torch.set_default_device("cuda")
    return function(rank, size)


def test_inputs_and_outputs_may_share_memory():
    run(by_default_on_the_gpu, 2, collectives.shared_memory)


def unusual_tensors(rank, size):
    expanded = torch.tensor([1.0, 2.0]).cuda().expand(3, 2)
    dist.all_reduce(expanded)
    assert expanded.tolist() == [[2, 4]] * 3, expanded

    conjugated = torch.tensor([1 + 2j]).cuda().conj()
    dist.group.WORLD.allreduce([conjugated]).wait()
    assert conjugated.cpu().tolist() == [2 - 4j], conjugated

    sparse = torch.sparse_coo_tensor([[rank, 2]], [2.0, 4.0], (3,)).cuda()
    dist.all_reduce(sparse)
    assert sparse.is_cuda and sparse.cpu().to_dense().tolist() == [2, 2, 8], sparse

    # Rank 1's tensors cannot be packed by the kernel, and must travel in the same order.
    wholes = [torch.zeros(4, 3).cuda().t() if rank else torch.zeros(3, 4).cuda() for _ in range(2)]
    shares = [torch.arange(6.0).cuda() + 6 * rank + 12 * index for index in range(2)]
    dist.group.WORLD.allgather_into_tensor_coalesced(wholes, shares).wait()
    assert torch.cat(wholes).flatten().tolist() == list(range(24)), wholes
    dist.group.WORLD.reduce_scatter_tensor_coalesced(shares, wholes).wait()
    assert torch.cat(shares).tolist() == [2 * (6 * rank + 12 * index + i) for index in range(2) for i in range(6)]

    with pytest.raises(ValueError, match="on one device, but are on cpu and cuda:0"):
        dist.all_gather_into_tensor(torch.ones(2).cuda(), torch.ones(1))
    on_the_host = torch.ones(1)
    dist.all_reduce(on_the_host)
    assert on_the_host.item() == 2, on_the_host


def test_unusual_tensors():
    run(unusual_tensors, 2)


def behind_a_busy_stream(rank, size):
    blocked, urgent, source = (torch.full((4, 3), value).cuda() for value in (0.0, 1.0, 5.0))
    dist.all_reduce(torch.ones(1).cuda())  # loading the kernels waits for the device
    side, backend = torch.cuda.Stream(), _backend.of(dist.group.WORLD, "cuda")
    with fake_gpu.busy(side):
        with torch.cuda.stream(side):
            blocked.copy_(source)
            slow = dist.all_reduce(blocked.t(), async_op=True)
        backend.sum(urgent, 1).wait()
        overtaken = urgent.sum().item(), slow.is_completed()
    slow.wait()
    return overtaken, blocked.sum().item()


def test_a_call_returns_while_its_stream_is_busy_and_others_overtake_it():
    assert run(behind_a_busy_stream, 2) == [((24, False), 120)] * 2


def with_a_busy_default_stream(rank, size):
    """The copy out of a strided tensor, and the future, must not queue behind the work that followed the call."""
    tensor = torch.ones(4, 3).cuda().t()
    dist.all_reduce(tensor)
    work = dist.all_reduce(tensor, async_op=True)
    with fake_gpu.busy(torch.cuda.current_stream()), torch.cuda.stream(torch.cuda.Stream()):
        return work.get_future().wait()[0].sum().item()


def test_a_result_does_not_wait_for_later_work_in_the_callers_stream():
    assert run(with_a_busy_default_stream, 2) == [48] * 2


def overwrite_an_input_from_another_stream(rank, size):
    source, gathered = torch.full((6,), rank + 1.0).cuda(), torch.zeros(6).cuda()
    dist.all_reduce(gathered)
    side = torch.cuda.Stream()
    with fake_gpu.busy(side):
        with torch.cuda.stream(side):
            first = dist.all_gather_into_tensor(gathered, source[::2], async_op=True)
        second = dist.all_reduce(source, async_op=True)
        time.sleep(0.2)  # in which the second could overtake
    first.wait()
    second.wait()
    return gathered.tolist(), source.tolist()


def test_calls_that_share_memory_keep_their_order_across_streams():
    assert run(overwrite_an_input_from_another_stream, 2) == [([1, 1, 1, 2, 2, 2], [3] * 6)] * 2


def wait_before_the_peer_has_called(rank, size):
    tensor, store = torch.ones(5).cuda(), dist.group.WORLD.get_group_store()
    dist.all_reduce(tensor)
    if rank == 1:
        store.wait(["waited"])
    dist.all_reduce(tensor)
    store.set("waited", "")
    return tensor.tolist()


def test_a_wait_can_be_left_to_the_stream():
    assert run(wait_before_the_peer_has_called, 2, **HOLDING) == [[4] * 5] * 2


def wait_for_a_late_peer(rank, size):
    tensor, ended = torch.ones(5).cuda(), []
    for late in (0, 1, 0, 1):
        time.sleep(0.1 if rank == late else 0)
        work = dist.all_reduce(tensor, async_op=True)
        work.wait()
        ended.append(work.is_completed())
    return all(ended), tensor.tolist()


@pytest.mark.parametrize(
    ("obstacle", "warning"),
    [
        ({"CUDA_MODULE_LOADING": "LAZY"}, "CUDA_MODULE_LOADING=EAGER"),
        ({"FAKE_CUDA": "fail=cuStreamWaitValue32:801:0:99"}, "cannot hold a stream"),
    ],
)
def test_where_streams_cannot_be_held_the_host_waits_and_warns_once(obstacle, warning):
    for outcome in ranks.succeed(wait_for_a_late_peer, 2, backend="sennit", env=HOLDING | obstacle, gpu=True):
        assert outcome.value == (True, [16] * 5) and outcome.stderr.count(warning) == 1, outcome


def launches_for_many_tensors(rank, size):
    def cost(tensors):
        before = fake_gpu.count("launches") + fake_gpu.count("cuMemcpyAsync")
        dist.group.WORLD.allreduce_coalesced(tensors).wait()
        return fake_gpu.count("launches") + fake_gpu.count("cuMemcpyAsync") - before

    return [cost([torch.ones(3).cuda() for _ in range(count)]) for count in (2, 2, 100)][1:]


def test_many_small_tensors_cost_no_more_launches_than_two():
    for two, hundred in run(launches_for_many_tensors, 2):
        assert 0 < hundred <= two


def lose_a_rank(rank, size):
    tensor = torch.ones(4, 3).cuda()
    dist.all_reduce(tensor)
    torch.cuda.current_stream().synchronize()
    if rank == 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match="rank 1"):
        dist.all_reduce(tensor.t(), async_op=True).get_future().wait()
    with pytest.raises(dist.DistBackendError, match="rank 1"):
        dist.all_reduce(tensor)
    return tensor.sum().item()


@pytest.mark.parametrize("wait", WAITS)
def test_a_lost_rank_fails_the_call_and_leaves_the_streams_working(wait):
    survivor, _ = ranks.launch(lose_a_rank, 2, backend="sennit", env=WAITS[wait], gpu=True)
    assert survivor.ok and survivor.value == 24, survivor


def lose_a_rank_behind_a_held_stream(rank, size, afterwards):
    tensor, store = torch.ones(5).cuda(), dist.group.WORLD.get_group_store()
    dist.all_reduce(tensor)
    torch.cuda.current_stream().synchronize()
    if rank == 1:
        store.wait(["held"])
        os._exit(0)
    dist.all_reduce(tensor)
    store.set("held", "")
    torch.cuda.current_stream().synchronize()
    with pytest.raises(dist.DistBackendError, match="rank 1"):
        afterwards(tensor)
    dist.destroy_process_group()  # which does not raise it again


def leave(tensor):
    dist.destroy_process_group()


def call_again(tensor):
    dist.all_reduce(tensor)


def call_again_with_packing(tensor):
    dist.group.WORLD.allreduce_coalesced([tensor, tensor.clone()])


def leave_in_failure(tensor):
    """The script's own exception is not replaced."""
    with pytest.raises(KeyError):
        try:
            raise KeyError
        finally:
            dist.group.WORLD.shutdown()
    leave(tensor)


@pytest.mark.parametrize("afterwards", [leave, call_again, call_again_with_packing, leave_in_failure])
def test_a_failure_behind_a_held_stream_is_logged_and_raised_once(afterwards):
    survivor, _ = ranks.launch(lose_a_rank_behind_a_held_stream, 2, afterwards, backend="sennit", env=HOLDING, gpu=True)
    assert survivor.ok and survivor.stderr.count("gone on without the result of sennit:all_reduce") == 1, survivor


def ways_of_training(rank, size):
    torch.set_default_device("cuda")
    return [[weight.cpu() for weight in way(rank, size)] for way in WAYS]


def test_more_ways_of_training_equal_one_process():
    for trained in run(ways_of_training, 2):
        torch.testing.assert_close(trained, [training.alone()] * len(WAYS), rtol=1e-10, atol=1e-12)


def who_serves(rank, size):
    def look(group):
        sums = [torch.ones(1).cuda() for _ in range(2)]
        for tensor in sums:
            dist.all_reduce(tensor, group=group)
        served = [device for device in ("cpu", "cuda") if _backend.of(group, device)]
        return served, sums[1].item(), open_channel(group, sums[0].device).preemptive

    seen = [look(dist.new_group(backend=name)) for name in ("sennit", "cpu:gloo,cuda:sennit", "cuda:sennit")]
    config = dist.distributed_c10d.BackendConfig
    return seen, config(dist.Backend.UNDEFINED).get_device_backend_map(), dist.get_default_backend_for_device("cuda")


def test_it_serves_cuda_only_when_named_and_warns_once_of_a_shared_host():
    outcomes = ranks.succeed(who_serves, 2, backend="sennit", gpu=True)
    for outcome in outcomes:
        named, unnamed, default = outcome.value
        assert named == [(["cpu", "cuda"], 2, True), (["cuda"], 2, True), (["cuda"], 2, True)]
        assert (unnamed, default) == ({"cuda": "nccl"}, "nccl")
        assert outcome.stderr.count("NVLink") == 1, outcome
