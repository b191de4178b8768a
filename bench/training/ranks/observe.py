"""What the training script tells of itself besides its times."""

import re
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.nn.parallel import DistributedDataParallel

PIECE = 1 << 16


def resident_bytes(field: str) -> int:
    """`field` is VmRSS for now, or VmHWM for the peak."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])


def fingerprint(model: nn.Module) -> list[float]:
    """Every piece of every weight, projected on one random direction. Distances between models survive that."""
    direction = torch.randn(PIECE, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    state = model.state_dict()
    pieces = (piece for name, _ in model.named_parameters() for piece in state[name].flatten().split(PIECE))
    return [float(piece.double() @ direction[: len(piece)]) for piece in pieces]


def overlap_report(model: DistributedDataParallel) -> dict[str, object]:
    import sennit
    from sennit import _backend

    return {**sennit.report(model), "served": _backend.of(model.process_group) is not None}


def time_buckets(model: DistributedDataParallel, spans: list[tuple[str, float, float]]) -> None:
    """Averages as DDP does, and adds each all-reduce to `spans`, from its launch to its end."""

    def average(_state: object, bucket: GradBucket) -> torch.futures.Future[Tensor]:
        gradients = bucket.buffer().div_(dist.get_world_size())
        launched = time.monotonic()

        def finish(done: torch.futures.Future[list[Tensor]]) -> Tensor:
            spans.append(("all_reduce", launched, time.monotonic()))
            return done.value()[0]

        averaged: torch.futures.Future[Tensor] = dist.all_reduce(gradients, async_op=True).get_future().then(finish)
        return averaged

    model.register_comm_hook(None, average)
