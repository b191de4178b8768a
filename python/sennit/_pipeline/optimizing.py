"""The script's optimizer. It lists the whole model on every rank, so that its groups are alike everywhere and outlast
any move. The parameters of other stages are stand-ins, which never have a gradient."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sennit._pipeline import trees
from sennit._pipeline.errors import RefusedError

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]

_TRIAL_SIDE = 8
_USUAL_STATE = 2.0  # Adam's, in sizes of the parameter


def make(factory: MakeOptimizer, parameters: list[nn.Parameter]) -> Optimizer:
    optimizer = factory(list(parameters))
    if not isinstance(optimizer, Optimizer):
        raise RefusedError(f"the optimizer function returned a {type(optimizer).__name__}; return an Optimizer")
    if isinstance(optimizer, torch.optim.LBFGS):
        raise RefusedError("LBFGS needs all parameters on one rank; use an optimizer that updates each by itself")
    if not groups_by_id(optimizer).keys() <= set(map(id, parameters)):
        raise RefusedError(
            "the optimizer has parameters that are not the layers'; make it from the list that it is given"
        )
    return optimizer


def groups_by_id(optimizer: Optimizer) -> dict[int, int]:
    """The number of each parameter's group."""
    return {id(each): number for number, group in enumerate(optimizer.param_groups) for each in group["params"]}


def substitute(optimizer: Optimizer, successors: Mapping[int, nn.Parameter]) -> None:
    """`successors` are by the id of the parameter that each replaces."""
    for group in optimizer.param_groups:
        group["params"][:] = [successors.get(id(each), each) for each in group["params"]]


def settings_of(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def state_bytes(state: Mapping[str, Any]) -> int:
    """Leaves out counters."""
    return sum(tensor.nbytes for tensor in trees.tensors_in(dict(state)) if tensor.dim())


def state_ratio(optimizer: Optimizer, group: Mapping[str, Any], like: Tensor) -> float:
    """The state that a parameter will get at its first update, in its own sizes. A copy steps a small one to see."""
    try:
        small = nn.Parameter(torch.ones([min(side, _TRIAL_SIDE) for side in like.shape]).to(like))
        small.grad = torch.ones_like(small)
        trial = copy.copy(optimizer)
        trial.state = defaultdict(dict)
        trial.param_groups = [copy.deepcopy(settings_of(group)) | {"params": [small]}]
        trial.step()
        return state_bytes(trial.state[small]) / small.nbytes
    except Exception:  # a copy lacks whatever else the optimizer's class keeps
        return _USUAL_STATE
