"""PyTorch's ways of training on the backend, each against one process that sees all the data."""

import functools

import pytest
import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 4
BATCH = 6


def new_model(sparse=False):
    torch.manual_seed(0)
    layers = [nn.EmbeddingBag(11, 6, sparse=sparse), nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 5)]
    return nn.Sequential(*layers).double()


def momentum(parameters):
    return torch.optim.SGD(parameters, lr=0.3, momentum=0.9, foreach=False)  # which cannot mix in DTensors


def train(model, optimizer, rank=0, size=1):
    for step in range(STEPS):
        words = torch.randint(11, (BATCH, 3), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        (model(words.chunk(size)[rank]) - 1).square().mean().backward()
        optimizer.step()


def weights(model):
    return [(p.full_tensor() if hasattr(p, "full_tensor") else p).detach() for p in model.parameters()]


@functools.cache
def alone():
    model = new_model()
    train(model, momentum(model.parameters()))
    return weights(model)


def ddp(rank, size, sparse=False, **options):
    model = DistributedDataParallel(new_model(sparse), bucket_cap_mb=0.0005, **options)
    train(model, momentum(model.parameters()), rank, size)
    return weights(model)


def ddp_with_sparse_gradients(rank, size):
    return ddp(rank, size, sparse=True)


def ddp_with_views_and_a_search(rank, size):
    return ddp(rank, size, gradient_as_bucket_view=True, find_unused_parameters=True)


def zero(rank, size):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(new_model())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.3, momentum=0.9)
    train(model, optimizer, rank, size)
    optimizer.consolidate_state_dict()
    assert rank != 0 or len(optimizer.state_dict()["state"]) == 5
    return weights(model)


def fsdp(rank, size, shape=None):
    from torch.distributed.fsdp import fully_shard

    names = ("replicas", "shards") if shape else None
    mesh = dist.init_device_mesh(torch.get_default_device().type, shape or (size,), mesh_dim_names=names)
    model = new_model()
    for part in (model[1], model[3], model):
        fully_shard(part, mesh=mesh)
    train(model, momentum(model.parameters()), rank, size)
    return weights(model)


def fsdp_with_replicas(rank, size):
    return fsdp(rank, size, (size, 1))


def tensor_parallel(rank, size):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.init_device_mesh(torch.get_default_device().type, (size,))
    uneven = torch.arange(35.0).view(7, 5)
    moved = distribute_tensor(uneven, mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
    assert torch.equal(moved.redistribute(mesh, [Replicate()]).to_local(), uneven)

    model = parallelize_module(new_model(), mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})
    train(model, momentum(model.parameters()))
    return weights(model)


WAYS = [ddp, ddp_with_sparse_gradients, ddp_with_views_and_a_search, zero, fsdp, fsdp_with_replicas, tensor_parallel]


def every_way(rank, size):
    return {way.__name__: way(rank, size) for way in WAYS}


@pytest.mark.parametrize("size", [2, 3] if ranks.FULL else [3])
def test_training_equals_one_process(size):
    for trained in ranks.run(every_way, size, backend="sennit"):
        torch.testing.assert_close(trained, {way.__name__: alone() for way in WAYS}, rtol=1e-10, atol=1e-12)


def hooks_and_uneven_inputs(rank, size):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

    compression = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.5)
    results = []
    for state, hook in [(None, default_hooks.fp16_compress_hook), (compression, powerSGD_hook.powerSGD_hook)]:
        model = DistributedDataParallel(new_model())
        model.register_comm_hook(state, hook)
        train(model, momentum(model.parameters()), rank, size)
        results.append(weights(model))

    model = DistributedDataParallel(nn.Sequential(new_model(), nn.BatchNorm1d(5).double()))
    with model.join():
        for _ in range(1 + rank):
            train(model, momentum(model.parameters()), rank, size)
    return results, model.state_dict()


def test_comm_hooks_and_join_equal_gloo():
    gloos = ranks.run(hooks_and_uneven_inputs, 2, backend="gloo")
    torch.testing.assert_close(ranks.run(hooks_and_uneven_inputs, 2, backend="sennit"), gloos, rtol=0, atol=0)
