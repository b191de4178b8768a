"""Ordinary distributed programs, which know nothing of sennit: training_job.py NAME FOLDER.

Each rank leaves what it saw in FOLDER/RANK.json. Only `look` uses sennit, to see from inside who does the work.
"""

import importlib
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 6


def server_of(group, device="cpu"):
    backend = (group or dist.group.WORLD)._get_backend(torch.device(device))
    return "sennit" if "sennit" in type(backend).__module__ else type(backend).__name__


def look(group=None):
    """The group's name, what serves its CPU tensors, and its sum of 1, 2, ..."""
    value = torch.tensor([dist.get_rank() + 1.0])
    dist.all_reduce(value, group=group)
    return [dist.get_backend(group), server_of(group), value.item()]


def look_at_overlap(model):
    import sennit

    try:
        return sennit.report(model)["deferred_updates"] > 0
    except ValueError:
        return None


def new_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))


def batch(step, rank):
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + rank))


def fit(network, ranks):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    for step in range(STEPS):
        optimizer.zero_grad()
        network(torch.cat([batch(step, rank) for rank in ranks])).square().mean().backward()
        optimizer.step()


def train(group=None):
    model = DistributedDataParallel(new_network(), process_group=group)
    fit(model, [dist.get_rank()])
    alone = new_network()
    fit(alone, range(dist.get_world_size(group)))
    torch.testing.assert_close(list(model.parameters()), list(alone.parameters()))
    return {"world": look(group), "overlaps": look_at_overlap(model)}


def join(folder, name, backend, rank=None, size=None):
    rank = int(os.environ["RANK"]) if rank is None else rank
    size = size or int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, init_method=f"file://{folder}/{name}.store", rank=rank, world_size=size)


def leave(folder, seen):
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


def error_of(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return None


def late_rank_errors():
    """Rank 1 stays away from a monitored barrier, and from a sum whose timeout was shortened."""
    watched, shortened = dist.new_group(), dist.new_group()
    errors = []
    if dist.get_rank() == 0:
        errors.append(error_of(lambda: dist.monitored_barrier(watched, timedelta(seconds=0.3))))
        set_timeout = getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout
        set_timeout(timedelta(seconds=0.3), shortened)
        errors.append(error_of(lambda: dist.all_reduce(torch.ones(1), group=shortened)))
    dist.barrier()
    return errors


def tour(folder):
    from torch.distributed.device_mesh import init_device_mesh

    dist.init_process_group("gloo")
    dist.monitored_barrier(wait_all_ranks=True)
    seen = train()
    seen["for cuda"] = server_of(None, "cuda")
    seen["name"] = dist.group.WORLD.name()
    seen["new group"] = look(dist.new_group(backend="gloo"))
    first = dist.new_group([0])
    seen["first alone"] = look(first) if dist.get_rank() == 0 else None
    seen["mesh"] = look(init_device_mesh("cpu", (1, 2), mesh_dim_names=("a", "b")).get_group("b"))
    seen["late"] = late_rank_errors()
    if torch.__version__ >= "2.16" and not torch.cuda.is_available():  # older releases split only on GPUs
        seen["split"] = [look(dist.split_group(split_ranks=[[0, 1]])), look()]

    importlib.import_module("torch.testing._internal.distributed.fake_pg")  # a second backend that needs no GPU

    for number, backend in enumerate([None, "GLOO", "cpu:gloo", "cpu:gloo,cuda:fake", "sennit"]):
        if backend is None and torch.cuda.is_available():
            continue
        dist.destroy_process_group()
        join(folder, number, backend)
        seen[f"asking for {backend}"] = look()
        if backend == "cpu:gloo,cuda:fake":
            seen["beside gloo"] = server_of(None, "cuda")
    leave(folder, seen)


def spawned_rank(rank, folder):
    join(folder, "world", "gloo", rank, 2)
    leave(folder, train())


def spawn(folder):
    torch.multiprocessing.spawn(spawned_rank, args=(folder,), nprocs=2)


def fork(folder):
    importlib.import_module("torch._dynamo")  # once, for both ranks
    torch.multiprocessing.start_processes(spawned_rank, args=(folder,), nprocs=2, start_method="fork")


def by_hand(folder):
    join(folder, "world", "gloo", size=2)
    leave(folder, train())


def unequal_ranks(folder):
    """Four ranks, of which rank 2 cannot have the backend and rank 3 is not under `sennit run`."""
    join(folder, "world", "gloo")
    seen = {"world": look()}
    for name, ranks in [("able", [0, 1]), ("unable", [0, 1, 2]), ("unable again", [0, 2])]:
        group = dist.new_group(ranks)
        if dist.get_rank() in ranks:
            seen[name] = look(group)
            if name == "unable":
                train(group)
    dist.barrier()
    leave(folder, seen)


def unservable_rank(rank, folder):
    cases = {
        "no interface": {"NCCL_SOCKET_IFNAME": "absent"},
        "named interface": {"GLOO_SOCKET_IFNAME": "lo", "SENNIT_TRANSPORT": "tcp", "SENNIT_LOG": "info"},
        "lazy": {"TORCH_GLOO_LAZY_INIT": "1"},
    }
    seen, environment = {}, dict(os.environ)
    for name, variables in cases.items():
        if dist.is_initialized():
            dist.destroy_process_group()
        os.environ.clear()
        os.environ.update(environment | variables)
        join(folder, name.replace(" ", "-"), "gloo", rank, 2)
        seen[name] = look()
    leave(folder, seen)


def unservable(folder):
    torch.multiprocessing.start_processes(unservable_rank, args=(folder,), nprocs=2, start_method="fork")


def lightning(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = new_network()

        def training_step(self, inputs):
            return self.network(inputs).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def on_train_end(self):
            seen = {"world": look(), "overlaps": look_at_overlap(self.trainer.strategy.model)}
            Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(seen))

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=STEPS, barebones=True)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.randn(64, 8), batch_size=4))


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
