"""Completes a stage's gradients: sums over replicas and over the copies of tied weights, and clipping."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sennit._pipeline.holdings import Holdings
from sennit._pipeline.team import Team
from sennit._pipeline.trees import Parcel, Slot

_CLIP_EPSILON = 1e-6  # clip_grad_norm_'s


class _Bucket:
    """Gradients end to end, and then for each a count of the replicas that have one."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self.parameters = parameters
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + len(sizes))
        *pieces, self.counts = torch.split(self.flat, [*sizes, len(sizes)])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.grad = Slot.of(parameter).unflatten(piece)


class ReplicaSums:
    """Each layer's sum starts as its last backward ends, while earlier layers and stages still work. All replicas
    start the same sums in the same order, even after a failure."""

    def __init__(self, team: Team, layers: Mapping[int, nn.Module]) -> None:
        self._team = team
        self._waiting: list[tuple[int, _Bucket]] = []  # with the layer that completes each, in forward order
        self._started: list[tuple[_Bucket, dist.Work]] = []
        self._used: set[int] = set()
        seen: set[int] = set()
        for index, layer in layers.items() if team.replicas > 1 else ():
            by_type = defaultdict(list)
            for parameter in layer.parameters():
                if parameter.requires_grad and id(parameter) not in seen:
                    seen.add(id(parameter))
                    by_type[parameter.dtype].append(parameter)
            self._waiting += [(index, _Bucket(parameters)) for parameters in by_type.values()]
        self._hooks = [
            parameter.register_post_accumulate_grad_hook(lambda used: self._used.add(id(used)))  # type: ignore[no-untyped-call]
            for _, bucket in self._waiting
            for parameter in bucket.parameters
        ]

    def start_down_to(self, layer: int) -> None:
        while self._waiting and self._waiting[-1][0] >= layer:
            _, bucket = self._waiting.pop()
            bucket.counts.copy_(torch.tensor([id(each) in self._used for each in bucket.parameters]), non_blocking=True)
            self._started.append((bucket, self._team.start_sum(bucket.flat)))

    def finish(self) -> None:
        """A parameter that no replica used is left without a gradient."""
        self.start_down_to(0)
        for bucket, work in self._started:
            work.wait()
            for parameter, count in zip(bucket.parameters, bucket.counts.tolist(), strict=True):
                if not count:
                    parameter.grad = None

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._waiting, self._started = [], []


def add_tied(team: Team, holdings: Holdings, owners: Sequence[int]) -> None:
    """The first stage with a copy adds and hands back, so that all copies get the same bits."""
    for number in holdings.catalog.tied:
        first, *others = holders = holdings.catalog.holders(number, owners)
        parameter = holdings.parameters[number]
        if not others or team.stage not in holders or not parameter.requires_grad:
            continue
        total = None if parameter.grad is None else parameter.grad.to_dense()
        if team.stage == first:
            for other in others:
                if (theirs := team.receive_tree(other, team.device)) is not None:
                    total = theirs if total is None else total.add_(theirs)
            for other in others:
                team.send_parcel(Parcel.of(total), other)
        else:
            team.send_parcel(Parcel.of(total), first)
            total = team.receive_tree(first, team.device)
        parameter.grad = total


def clip(team: Team, holdings: Holdings, owners: Sequence[int], most: float) -> None:
    """As clip_grad_norm_ on the whole model."""
    gradients = {number: holdings.parameters[number].grad for number in holdings.weights_here()}
    present = {number: gradient for number, gradient in gradients.items() if gradient is not None}

    def sum_of_squares() -> float:
        own = [each for number, each in present.items() if holdings.catalog.holders(number, owners)[0] == team.stage]
        return float(torch.stack([_norm(each) for each in own]).square().sum()) if own else 0.0

    norm = math.sqrt(sum(team.agree("clipping the gradients", sum_of_squares)[0]))
    if not (factor := most / (norm + _CLIP_EPSILON)) >= 1:
        for gradient in present.values():
            gradient.mul_(factor)


def _norm(gradient: Tensor) -> Tensor:
    values = gradient.coalesce().values() if gradient.is_sparse else gradient
    norm: Tensor = torch.linalg.vector_norm(values, dtype=torch.promote_types(values.dtype, torch.float32))
    return norm.double()
