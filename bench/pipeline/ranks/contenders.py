"""The pipelines that race, and the race. All ranks run all of this together."""

import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

from bench.pipeline import cuts
from bench.pipeline.names import GPIPE, MICROBATCHES, ONE_F_ONE_B, STAGES
from bench.pipeline.ranks import layers
from bench.race import in_turn
from bench.results import Series
from sennit.pipeline import Pipeline

SETTLING_STEPS = 8  # for sennit to measure and move

Groups = Mapping[str, dist.ProcessGroup]


def join() -> tuple[Groups, int]:
    """A group for each backend, and the rounds."""
    dist.init_process_group("sennit")
    gloo = dist.new_group(backend="gloo")
    assert dist.group.WORLD and isinstance(gloo, dist.ProcessGroup)
    return {"sennit": dist.group.WORLD, "Gloo": gloo}, int(sys.argv[1])


def slowest(value: float) -> float:
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return float(shared)


class Contender:
    def __init__(self, step: Callable[[Tensor, Tensor], float], note: str = "") -> None:
        self._step, self._batch, self.note = step, layers.batch(), note
        self.losses: list[float] = []  # on the last stage

    def time(self, steps: int = 1) -> float:
        """The median step, in ms."""
        times = []
        for _ in range(steps):
            dist.barrier()
            start = time.perf_counter()
            self.losses.append(self._step(*self._batch))
            times.append(1e3 * slowest(time.perf_counter() - start))
        return statistics.median(times)


class Ours(Contender):
    def __init__(self, model: nn.Sequential, limit: int | None = None, bandwidth: float | None = None) -> None:
        self.pipe = Pipeline(model, mse_loss, layers.optimizer_for, MICROBATCHES, limit, swap_bandwidth=bandwidth)
        super().__init__(self.pipe.step)

    def plan(self) -> str:
        return " ".join("".join(mode[0].upper() for mode in stage.modes) for stage in self.pipe.plan.stages)


class _Slice(nn.Module):
    def __init__(self, model: nn.Sequential, indices: range, recomputed: Collection[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(model[index] for index in indices)
        self._recomputes = [index in recomputed for index in indices]

    def forward(self, x: Tensor) -> Tensor:
        for layer, recomputes in zip(self.layers, self._recomputes, strict=True):
            x = checkpoint(layer, x, use_reentrant=False, preserve_rng_state=False) if recomputes else layer(x)
        return x


def theirs(
    model: nn.Sequential,
    kind: type[ScheduleGPipe] | type[Schedule1F1B],
    cut: cuts.Cut,
    group: dist.ProcessGroup,
    recomputed: Collection[int] = (),
) -> Contender:
    """PyTorch's own stage and schedule."""
    rank = dist.get_rank()
    module = _Slice(model, range(*cut[rank : rank + 2]), recomputed)
    needs_gradient = [any(each.requires_grad for each in model[:end].parameters()) for end in cut[rank : rank + 2]]
    entering, leaving = (torch.empty(layers.ROWS, layers.WIDTH, requires_grad=each) for each in needs_gradient)
    stage = PipelineStage(module, rank, STAGES, torch.device("cpu"), entering, leaving, group=group)
    schedule = kind(stage, MICROBATCHES, mse_loss)
    optimizer = layers.optimizer_for(list(module.parameters()))

    def step(inputs: Tensor, targets: Tensor) -> float:
        losses: list[Tensor] = []
        target = targets if stage.is_last else None
        schedule.step(*[inputs] * stage.is_first, target=target, losses=losses, return_outputs=False)
        optimizer.step()
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses) / MICROBATCHES

    return Contender(step, cuts.describe(cut))


def on_the_better_backend(make: Callable[[dist.ProcessGroup], Contender], groups: Groups) -> Contender:
    tried = {name: make(group) for name, group in groups.items()}
    best = min(tried, key=lambda name: min(tried[name].time(), tried[name].time()))
    tried[best].note += f", over {best}"
    return tried[best]


def with_even_cuts(
    model: Callable[[], nn.Sequential], groups: Groups, recomputed: Collection[int] = ()
) -> dict[str, Contender]:
    cut = cuts.even(len(model()), STAGES)
    return {
        GPIPE: on_the_better_backend(lambda group: theirs(model(), ScheduleGPipe, cut, group, recomputed), groups),
        ONE_F_ONE_B: on_the_better_backend(lambda group: theirs(model(), Schedule1F1B, cut, group, recomputed), groups),
    }


def race(
    contenders: Mapping[str, Contender], rounds: int, steps: int, after_turn: Callable[[str], None] = lambda name: None
) -> list[Series]:
    series = {name: Series(name, 0) for name in contenders}
    for name in in_turn(list(contenders), rounds):
        series[name].samples.append(contenders[name].time(steps))
        after_turn(name)
    for name, contender in contenders.items():
        series[name].note = contender.plan() if isinstance(contender, Ours) else contender.note
    require_same_losses(contenders)
    return list(series.values())


def require_same_losses(contenders: Mapping[str, Contender]) -> None:
    if dist.get_rank() == STAGES - 1:
        for (name, one), (other_name, other) in itertools.pairwise(contenders.items()):
            if not all(math.isclose(*pair, rel_tol=1e-4) for pair in zip(one.losses, other.losses, strict=False)):
                sys.exit(f"{name} has the losses {one.losses}, but {other_name} has {other.losses}")


def finish(series: Sequence[Series]) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps([asdict(one) for one in series]), flush=True)
    dist.destroy_process_group()
