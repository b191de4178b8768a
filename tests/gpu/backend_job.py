"""Checks the sennit backend on CUDA tensors. Start two or more ranks, with torchrun's variables; they may share a GPU.

Every input is written late, behind a long kernel, and every result is read in another stream. So a call that does not
wait for its stream, or a stream that does not wait for its call, gives a wrong result.
"""

import argparse
import contextlib
import copy
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit
from sennit import _backend

BUSY_CYCLES = 10_000_000  # about 5 ms
STEPS = 6  # past the overlap layer's warm-up


class Job:
    def __init__(self, device, large):
        self.device, self.large = device, large
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.ranks = range(self.size)

    def new_stream(self):
        return torch.cuda.stream(torch.cuda.Stream()) if self.device.type == "cuda" else contextlib.nullcontext()

    def busy(self):
        """The current stream runs a long kernel while the block's first lines do."""
        if self.device.type == "cuda":
            torch.cuda._sleep(BUSY_CYCLES)
        return contextlib.nullcontext()

    def late(self, *values):
        """Tensors that hold these values only once the current stream has got that far."""
        staged = [each.to(self.device) for each in values]
        tensors = [torch.zeros_like(each) for each in staged]
        if self.device.type == "cuda":
            torch.cuda._sleep(BUSY_CYCLES)
        return [tensor.copy_(source) for tensor, source in zip(tensors, staged, strict=True)]

    def total(self, count, dtype=torch.float32):
        return sum(values(rank, count) for rank in self.ranks).to(dtype)

    def expect(self, start, *expected):
        """`start` gives a Work and its outputs. It runs in the default stream and in others, with each kind of wait."""
        for stream, by_future in (
            (contextlib.nullcontext(), False),
            (self.new_stream(), False),
            (self.new_stream(), True),
        ):
            with stream:
                work, outputs = start()
            with self.new_stream():
                work.get_future().wait() if by_future else work.wait()
                seen = [output.clone().cpu() for output in outputs]
            torch.testing.assert_close(seen, list(expected), rtol=0, atol=0)


def values(rank, count, dtype=torch.float32):
    """So small that every sum is exact."""
    return ((torch.arange(count) + 5 * rank) % 13 + 1).to(dtype)


def all_reduce(job):
    for count, dtype in [(1, torch.int64), (1001, torch.bfloat16), (7, torch.complex64), (job.large, torch.float32)]:

        def start(count=count, dtype=dtype):
            (tensor,) = job.late(values(job.rank, count, dtype))
            return dist.all_reduce(tensor, async_op=True), [tensor]

        job.expect(start, job.total(count, dtype))


def all_reduce_through_copies(job):
    def start():
        strided, short, flags = job.late(
            values(job.rank, 60), values(job.rank, 5, torch.int16), torch.eye(9)[job.rank] > 0
        )
        tensors = [strided.view(6, 10).t(), short, flags]
        return dist.group.WORLD.allreduce_coalesced(tensors), tensors

    job.expect(start, job.total(60).view(6, 10).t(), job.total(5, torch.int16), torch.arange(9) < job.size)


def reduce_scatter_and_all_gather(job):
    def scatter():
        whole, share = job.late(values(job.rank, job.large * job.size), torch.zeros(job.large))
        return dist.reduce_scatter_tensor(share, whole, async_op=True), [share]

    def gather():
        whole, share = job.late(torch.zeros(job.large * job.size), values(job.rank, job.large))
        return dist.all_gather_into_tensor(whole, share, async_op=True), [whole]

    def gather_unevenly():
        share, *shares = job.late(values(job.rank, 3 + job.rank), *(torch.zeros(3 + rank) for rank in job.ranks))
        return dist.all_gather(shares, share, async_op=True), shares

    job.expect(scatter, job.total(job.large * job.size).chunk(job.size)[job.rank])
    job.expect(gather, torch.cat([values(rank, job.large) for rank in job.ranks]))
    job.expect(gather_unevenly, *(values(rank, 3 + rank) for rank in job.ranks))


def coalesced(job):
    world, counts = dist.group.WORLD, [3, 1, 0, 1025, 300_001, 17]

    def reduce():
        tensors = job.late(*(values(job.rank, count) for count in counts))
        return world.allreduce_coalesced(tensors), tensors

    def scatter():
        shares = job.late(*(torch.zeros(count) for count in counts))
        wholes = job.late(*(values(job.rank, count * job.size) for count in counts))
        return world.reduce_scatter_tensor_coalesced(shares, wholes), shares

    def gather():
        wholes = job.late(*(torch.zeros(count * job.size) for count in counts))
        shares = job.late(*(values(job.rank, count) for count in counts))
        return world.allgather_into_tensor_coalesced(wholes, shares), wholes

    job.expect(reduce, *map(job.total, counts))
    job.expect(scatter, *(job.total(count * job.size).view(job.size, count)[job.rank] for count in counts))
    job.expect(gather, *(torch.cat([values(rank, count) for rank in job.ranks]) for count in counts))


def rooted_and_all_to_all(job):
    def broadcast():
        (tensor,) = job.late(values(job.rank, job.large))
        return dist.broadcast(tensor, 1, async_op=True), [tensor]

    def reduce():
        (tensor,) = job.late(values(job.rank, 99))
        return dist.reduce(tensor, 1, async_op=True), [tensor]

    def all_to_all():
        sent, received = job.late(values(job.rank, 50 * job.size), torch.zeros(50 * job.size))
        return dist.all_to_all_single(received, sent, async_op=True), [received]

    job.expect(broadcast, values(1, job.large))
    job.expect(reduce, job.total(99) if job.rank == 1 else values(job.rank, 99))
    job.expect(all_to_all, torch.cat([values(rank, 50 * job.size).chunk(job.size)[job.rank] for rank in job.ranks]))


def send_and_receive(job):
    before, after = (job.rank - 1) % job.size, (job.rank + 1) % job.size
    sends = []

    def start():
        sent, received = job.late(values(job.rank, job.large), torch.zeros(job.large))
        sends.append(dist.isend(sent, after))
        return dist.irecv(received, before), [received]

    job.expect(start, values(before, job.large))
    for send in sends:
        send.wait()


def dropped_inputs(job):
    """The caching allocator would give their memory to the next tensor of the stream that made them."""
    for step in (1, 2):

        def start(step=step):
            (whole,) = job.late(torch.zeros(500 * job.size))
            home = job.new_stream()
            with home:
                share = values(job.rank, 500 * step).to(job.device)
            with job.busy():
                work = dist.all_gather_into_tensor(whole, share[::step], async_op=True)
                del share
                with home:
                    _ = [torch.full((500 * step,), -1.0, device=job.device) for _ in range(4)]
            return work, [whole]

        job.expect(start, torch.cat([values(rank, 500 * step)[::step] for rank in job.ranks]))


def callbacks(job):
    def again(future):
        return dist.all_reduce(future.value()[0].clone(), async_op=True).get_future().wait()[0].clone()

    (tensor,) = job.late(values(job.rank, 1000))
    future = dist.all_reduce(tensor, async_op=True).get_future().then(again)
    with job.new_stream():
        torch.testing.assert_close(future.wait().cpu(), job.total(1000) * job.size, rtol=0, atol=0)


def a_new_thread(job):
    """It has no CUDA context."""
    for count in (0, 10):
        (tensor,) = job.late(values(job.rank, count))
        with ThreadPoolExecutor(1) as thread:
            thread.submit(dist.all_reduce, tensor).result()
        torch.testing.assert_close(tensor.cpu(), job.total(count), rtol=0, atol=0)


def expect_plain_training(job, parallelize):
    """Against one model that sees all the data."""
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 4)).double()
    batches = torch.randn(STEPS, job.size, 8, 32, dtype=torch.float64)
    parallel = parallelize(copy.deepcopy(plain).to(job.device))
    for model, data in ((plain, batches), (parallel, batches[:, job.rank].to(job.device))):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for batch in data:
            optimizer.zero_grad()
            (model(batch) - 1).square().mean().backward()
            optimizer.step()
    trained = [(p.full_tensor() if hasattr(p, "full_tensor") else p).detach().cpu() for p in parallel.parameters()]
    torch.testing.assert_close(trained, [p.detach() for p in plain.parameters()], rtol=1e-9, atol=1e-11)
    return parallel


def ddp(job):
    expect_plain_training(job, lambda model: DistributedDataParallel(model, bucket_cap_mb=0.05))


def fsdp(job):
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        mesh = dist.init_device_mesh(job.device.type, (job.size,))
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh)
        return model

    expect_plain_training(job, shard)


def overlap(job):
    report = sennit.report(expect_plain_training(job, lambda model: sennit.overlap(DistributedDataParallel(model))))
    assert report["active"] and report["deferred_updates"] > 0, report


CALLS = [all_reduce, all_reduce_through_copies, reduce_scatter_and_all_gather, coalesced, rooted_and_all_to_all]
CALLS += [send_and_receive, dropped_inputs, callbacks, a_new_thread]
TRAINING = [ddp, fsdp, overlap]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this script")
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda":
        if not torch.cuda.is_available():
            sys.exit("backend_job: PyTorch sees no GPU")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    _backend.register()
    dist.init_process_group("sennit", timeout=timedelta(seconds=60))
    job = Job(device, large=3_000_001)
    if job.size < 2:
        sys.exit("backend_job: start at least two ranks")
    for check in CALLS + TRAINING:
        start = time.monotonic()
        check(job)
        dist.barrier()
        if job.rank == 0:
            print(f"passed {check.__name__} on {device.type} in {time.monotonic() - start:.1f} s", flush=True)
    dist.destroy_process_group()
    if job.rank == 0:
        print(f"backend_job: passed {len(CALLS + TRAINING)} checks")


if __name__ == "__main__":
    main()
