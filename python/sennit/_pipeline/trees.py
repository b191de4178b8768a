"""Tensors within tuples, lists and dictionaries, and how they are laid flat to travel."""

import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from sennit._pipeline.errors import RefusedError

Tree = Any
Outline = Any  # a tree with a Slot in place of each tensor

_CONSTANTS = (type(None), bool, int, float, str, torch.Size, torch.dtype)


@dataclass(frozen=True)
class Slot:
    """Describes a tensor. The order of its axes in memory travels too, since speed and dropout's masks depend on it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool = field(default=False, compare=False)
    order: tuple[int, ...] = field(default=(), compare=False, repr=False)  # outermost first; empty if as usual

    @classmethod
    def of(cls, tensor: Tensor) -> "Slot":
        usual = tensor.is_contiguous() or 0 in tensor.stride()
        order = () if usual else tuple(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
        return cls(tuple(tensor.shape), tensor.dtype, tensor.requires_grad, order)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    def flatten(self, tensor: Tensor) -> Tensor:
        """Copies only what is not dense."""
        tensor = tensor.detach().resolve_conj().resolve_neg()
        return (tensor.permute(self.order) if self.order else tensor).contiguous().view(-1)

    def unflatten(self, flat: Tensor) -> Tensor:
        """Shares the memory at the start of `flat`, and nothing of autograd's."""
        flat = flat.detach()[: self.numel]
        if not self.order:
            return flat.view(self.shape).detach()
        dense = flat.view([self.shape[axis] for axis in self.order])
        return dense.permute([self.order.index(axis) for axis in range(len(self.order))]).detach()


# Most trees are one tensor or its slot, and these run several times for each layer and microbatch.
def _leaves(tree: Tree) -> list[Any]:
    return [tree] if type(tree) in (Tensor, Slot) else _pytree.tree_leaves(tree)


def _map(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return function(tree) if type(tree) in (Tensor, Slot) else _pytree.tree_map(function, tree)


def is_plain(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_nested and _is_bare(leaf)


def _is_bare(tensor: Tensor) -> bool:
    return type(tensor) is Tensor or type(tensor.detach()) is Tensor


def require_plain(tree: Tree, what: str) -> None:
    """Any other object could hide a tensor, whose gradient would be lost."""
    for leaf in _leaves(tree):
        if not is_plain(leaf) and not isinstance(leaf, _CONSTANTS):
            kind = f"{type(leaf).__name__} of layout {leaf.layout}" if isinstance(leaf, Tensor) else type(leaf).__name__
            raise RefusedError(
                f"a {kind} in {what} cannot pass between stages; use dense tensors, numbers, strings and None, alone "
                f"or in tuples, lists and dictionaries"
            )


def tensors_in(tree: Tree) -> list[Tensor]:
    return [leaf for leaf in _leaves(tree) if is_plain(leaf)]


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    return _map(lambda leaf: function(leaf) if is_plain(leaf) else leaf, tree)


def outline_of(tree: Tree) -> Outline:
    return map_tensors(Slot.of, tree)


def slots_in(outline: Outline) -> list[Slot]:
    return [leaf for leaf in _leaves(outline) if isinstance(leaf, Slot)]


def alike(first: Outline, second: Outline) -> bool:
    """Unlike `==`, it minds the order of a dictionary's keys."""
    return first == second if type(first) is Slot else _pytree.tree_flatten(first) == _pytree.tree_flatten(second)


def fill(outline: Outline, flats: Iterable[Tensor]) -> Tree:
    """The tree whose tensors lie at the start of `flats`. They are leaves of autograd."""
    rest = iter(flats)

    def filled(leaf: object) -> object:
        return leaf.unflatten(next(rest)).requires_grad_(leaf.requires_grad) if isinstance(leaf, Slot) else leaf

    return _map(filled, outline)


@dataclass(frozen=True)
class Parcel:
    """A tree that is ready to travel: all that could fail has been done."""

    label: bytes
    flats: list[Tensor]

    @classmethod
    def of(cls, tree: Tree) -> "Parcel":
        return cls(pickle.dumps(outline_of(tree)), [Slot.of(tensor).flatten(tensor) for tensor in tensors_in(tree)])

    @classmethod
    def blank(cls, label: bytes, device: torch.device) -> "Parcel":
        slots = slots_in(pickle.loads(label))
        return cls(label, [torch.empty(slot.numel, dtype=slot.dtype, device=device) for slot in slots])

    def open(self) -> Tree:
        return fill(pickle.loads(self.label), self.flats)
