"""Trains a model of 500 small tensors from the start in each turn, as the next trial on the command line says."""

import argparse
import contextlib
import gc
import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import sennit
from bench.model.trials import Trial
from bench.training.ranks import observe
from bench.training.ranks.turns import answer, turns
from sennit import _backend, _planner
from sennit._overlap import drift, planning
from sennit._overlap.channel import Channel

STAGES, LAYERS_PER_STAGE, WIDTH = 125, 2, 16

make_plan = planning.make_plan


class Sleep(torch.autograd.Function):
    """As if an accelerator computed: a third of the time in forward, and the rest in backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, seconds: float) -> Tensor:
        ctx.seconds = seconds
        time.sleep(seconds / 3)
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        time.sleep(ctx.seconds * 2 / 3)
        return gradients[0], None


class Stage(nn.Module):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS_PER_STAGE)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, Sleep.apply(self.layers(x), self.seconds), alpha=0.1)


def buffers_of(tensors: list[_planner.Tensor], capacity: int) -> list[list[int]]:
    """Filled in order of readiness, and listed in order of first use."""
    buffers: list[list[int]] = []
    held = 0
    for index in sorted(range(len(tensors)), key=lambda index: (tensors[index].ready, -index)):
        held += tensors[index].bytes
        if not buffers or held > capacity:
            buffers.append([])
            held = tensors[index].bytes
        buffers[-1].append(index)
    return sorted(map(sorted, buffers))


def plan_with_buffers(
    capacity: int, profile: planning.Profile, channel: Channel, needs_norms: bool, scheme: str
) -> _planner.Plan:
    """The planner still chooses the cuts and the order. It sees each buffer as one tensor, of a kind of its own."""
    if not profile.forward:  # the warm-up is everybody's
        return make_plan(profile, channel, needs_norms, scheme)
    tensors, buffers = profile.tensors, buffers_of(profile.tensors, capacity)
    ends = [*(members[0] for members in buffers[1:]), len(tensors)]
    fused = [
        _planner.Tensor(
            bytes=sum(tensors[index].bytes for index in members),
            ready=max(tensors[index].ready for index in members),
            forward=sum(tensor.forward for tensor in tensors[members[0] : end]),
            kind=members[0],
        )
        for members, end in zip(buffers, ends, strict=True)
    ]
    return replace(make_plan(replace(profile, tensors=fused), channel, needs_norms, scheme), bundles=buffers)


@contextlib.contextmanager
def conditions_of(trial: Trial) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if (capacity := trial.buffer) is not None:

            def planner(*arguments: Any, **named: Any) -> _planner.Plan:
                return plan_with_buffers(capacity, *arguments, **named)

            stack.enter_context(mock.patch.object(planning, "make_plan", planner))
        if not trial.follows_drift:
            stack.enter_context(mock.patch.object(drift.Watch, "observe", lambda *_: None))
        yield


def shape_link(mbits: float) -> None:
    """What this host sends. The rig's burst would let nearly all the gradients through at once."""
    shape = ["tbf", "rate", f"{mbits}mbit", "burst", "4k", "latency", "50ms"]
    subprocess.run(["tc", "qdisc", "replace", "dev", "eth0", "root", *shape], check=True)


def train(trial: Trial, steps: int) -> None:
    shape_link(trial.mbits)
    torch.manual_seed(0)
    module = nn.Sequential(*(Stage(trial.sleep_ms / 1e3 / STAGES) for _ in range(STAGES)))
    torch.manual_seed(1 + dist.get_rank())
    initial = observe.fingerprint(module)
    if trial.overlaps:
        model = sennit.overlap(DistributedDataParallel(module))
    else:
        model = DistributedDataParallel(module, bucket_cap_mb=trial.buffer and trial.buffer / (1 << 20))
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)
    starts = [time.monotonic()]
    for step in range(steps):
        if step == trial.halved_after:
            shape_link(trial.mbits / 2)
        nn.functional.mse_loss(model(torch.randn(2, WIDTH)), torch.randn(2, WIDTH)).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        starts.append(time.monotonic())
    report = observe.overlap_report(model) if trial.overlaps else None
    answer(starts=starts, report=report, initial=initial, weights=observe.fingerprint(module))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("trials", nargs="+", type=lambda text: Trial(**json.loads(text)))
    options = parser.parse_args()
    _backend.register_in_order()
    dist.init_process_group(options.backend)
    for steps, trial in zip(turns(), options.trials, strict=False):
        with conditions_of(trial):
            train(trial, steps)
        gc.collect()
        gc.freeze()  # or the layer's collection at the end of each warm-up would go through all of PyTorch again
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
