"""Times a model's process group when DistributedDataParallel is made, since then all its ranks are at one place."""

import functools
import os
import socket
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.nn.parallel import DistributedDataParallel

from sennit import _settings

# Of torchrun, Open MPI, MPICH and Slurm, as in cli/profiling.cc.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
ANY_MODEL_BYTES = 1 << 30  # so that the probe's sizes depend on the link alone

_measured: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[str, object] | None] = weakref.WeakKeyDictionary()


def is_first_rank() -> bool:
    if dist.is_initialized():
        return dist.get_rank() == 0
    return next(filter(None, map(os.environ.get, RANK_VARIABLES)), "0") == "0"


def of(model: DistributedDataParallel | None) -> dict[str, object] | None:
    return None if model is None else _measured.get(model.process_group)


def measure_for_new_models() -> None:
    """Some ranks may lack --profile, and would not join in. So each leaves a note in the store before DDP's first
    collective, after which every note that will ever come is there, and all ranks read the same."""
    construct = DistributedDataParallel.__init__

    @functools.wraps(construct)
    def construct_and_measure(self: DistributedDataParallel, *arguments: Any, **named: Any) -> None:
        store = _leave_note()
        construct(self, *arguments, **named)
        group = self.process_group
        if store is None or not named.get("init_sync", True) or group in _measured:
            return
        _measured[group] = None
        try:
            _measured[group] = _measure_if_all_agree(store, group, self.device)
        except Exception as error:  # if the group is broken, the script's next collective will say so
            _settings.log("warn", f"the profile will lack the link, which could not be timed: {error}")

    DistributedDataParallel.__init__ = construct_and_measure  # type: ignore[method-assign]


def _key(rank: int) -> str:
    return f"sennit-profile/{rank}"


def _leave_note() -> Store | None:
    try:
        store = dist.distributed_c10d._get_default_store()
        store.set(_key(dist.get_rank()), socket.gethostname())
    except (AttributeError, RuntimeError, ValueError):  # no group yet, or one without a store that works
        return None
    return store


def _measure_if_all_agree(store: Store, group: dist.ProcessGroup, device: torch.device) -> dict[str, object] | None:
    ranks = dist.get_process_group_ranks(group)
    if 0 not in ranks:
        return None
    keys = list(map(_key, ranks))
    if not store.check(keys):
        _settings.log("warn", "the profile will lack the link, since some ranks were started without --profile")
        return None
    hosts = len(set(store.multi_get(keys))) if dist.get_rank() == 0 else 0
    return {"ranks": len(ranks), "hosts": hosts, **_costs(group, device)}


def _costs(group: dist.ProcessGroup, device: torch.device) -> dict[str, object]:
    """Of an all-reduce with no other in flight. One rank has no wire, and its start is what a launch costs the host."""
    from sennit._overlap import link_probe
    from sennit._overlap.channel import open_channel
    from sennit._overlap.wire import Wire

    channel = open_channel(group, device)
    channel.wire = Wire.of(_settings.read().wire)  # without gradients, the probe sends every byte
    link = link_probe.probe(channel, ANY_MODEL_BYTES if channel.size > 1 else 0)
    costs = [link.all_reduce] if link.all_reduce else [cost for cost in (link.reduce_scatter, link.all_gather) if cost]
    return {
        "carrier": "sennit" if channel.preemptive else "nccl" if channel.splits else "gloo",
        "start_s": sum(cost.start + cost.latency for cost in costs),
        "per_byte_s": sum(cost.per_byte for cost in costs) if channel.size > 1 else 0.0,
    }
