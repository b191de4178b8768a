"""Two PyTorch jobs between the guest's sides. Their ranks are forked, since importing PyTorch takes minutes here."""

import multiprocessing
import os
import resource
import sys

import torch
import torch.distributed as dist

NOBODY = 65534


def train(rank):
    """Each epoch forks a worker, which exits while the parent holds registered memory."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1 << 17, 1, bias=False))
    samples = [torch.full((1 << 17,), float(rank + step)) for step in range(2)]
    loader = torch.utils.data.DataLoader(samples, num_workers=1, multiprocessing_context="fork")
    for _ in range(2):
        for step, batch in enumerate(loader):
            model.zero_grad()
            model(batch).sum().backward()
            assert (model.module.weight.grad == step + 0.5).all(), "wrong gradients"


def add(rank):
    tensor = torch.full((1 << 14,), rank + 1)
    while tensor[0] < 1 << 40:  # long enough for a rail to be tried
        dist.all_reduce(tensor)
    assert (tensor == 3 << 39).all(), "wrong sums"


def be_rank(rank, work):
    with open(f"{work.__name__}{rank}", "w") as log:
        os.dup2(log.fileno(), 2)
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_IB_HCA=f"=rxe{rank}")
    if work is train:
        os.environ["SENNIT_TRANSPORT"] = "verbs"
    elif rank == 1:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        os.setuid(NOBODY)
    dist.init_process_group("sennit", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    work(rank)
    dist.destroy_process_group()


# Whatever the ranks would import or load later is done once, here.
dist.init_process_group("sennit", store=dist.HashStore(), rank=0, world_size=1)
torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
dist.destroy_process_group()
for work in (train, add):
    ranks = [multiprocessing.get_context("fork").Process(target=be_rank, args=(rank, work)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    if any(process.exitcode for process in ranks):
        sys.exit(f"{work.__name__} failed")
