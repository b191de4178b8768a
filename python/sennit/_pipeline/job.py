"""One call's batch, cut into microbatches, and how a layer is run on one of them."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sennit._pipeline import trees
from sennit._pipeline.dice import Dice
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.trees import Tree

LossFunction = Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class Job:
    inputs: Tree
    targets: Tree
    loss_fn: LossFunction
    training: bool
    sizes: Sequence[int]  # the rows of each microbatch
    total_rows: int  # of all replicas
    names: Sequence[str]  # of all layers
    device: torch.device
    autocast: torch.dtype | None
    dice: Dice
    occasion: tuple[int, ...]  # the step and the replica

    def inputs_of(self, microbatch: int) -> Tree:
        return self._rows_for(microbatch, self.inputs)

    def call(self, index: int, layer: nn.Module, microbatch: int, value: Tree) -> Tree:
        """The loss counts as part of the last layer. It is weighted so that the microbatches' add up to the mean."""
        self.dice.set_for(*self.occasion, microbatch, index)
        kind: Any = type(layer)
        cast = torch.autocast(self.device.type, self.autocast, cache_enabled=False) if self.autocast else None
        with cast or contextlib.nullcontext():
            output = layer(*value) if isinstance(value, tuple | list) and _needs_several(kind) else layer(value)
            if index < len(self.names) - 1:
                trees.require_plain(output, f"the output of layer {self.names[index]}")
                return output
            loss = self.loss_fn(output, self._rows_for(microbatch, self.targets))
        if not trees.is_plain(loss) or loss.numel() != 1:
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise RefusedError(f"the loss function returned {found}; return a tensor with the microbatch's mean")
        precise = loss.reshape(()).to(torch.promote_types(loss.dtype, torch.float32))
        return precise * (self.sizes[microbatch] / self.total_rows)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate(self.sizes, initial=0))

    def _rows_for(self, microbatch: int, tree: Tree) -> Tree:
        """Copies, since a layer may write to its input, and saving a view would hold the whole batch."""
        rows = slice(*self._starts[microbatch : microbatch + 2])
        return trees.map_tensors(
            lambda each: (each[rows] if each.dim() else each).detach().to(self.device, copy=True), tree
        )


@functools.cache
def _needs_several(kind: Any) -> bool:
    """Whether its forward cannot take a tuple as one argument, which is how nn.Sequential passes it."""
    try:
        _, *parameters = inspect.signature(kind.forward).parameters.values()
    except (AttributeError, TypeError, ValueError):  # a scripted module has none to read
        return False
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return sum(each.default is each.empty for each in positional) > 1
