"""Whether anything else can reach a tensor's memory. Counts are compared with those of a new tensor, since what
PyTorch and Python hold for themselves differs between releases."""

import functools
import sys
from typing import Any

import torch
from torch.nn import Parameter

from sennit._overlap import guards

# These bypass the guards that the layer puts on parameters and gradients.
storage_of = torch._C.TensorBase.untyped_storage
address_of = torch._C.TensorBase.data_ptr


def _storage_holders(tensor: torch.Tensor) -> tuple[int, int]:
    storage = storage_of(tensor)
    return torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


@functools.cache
def _holders_of_new_storage() -> tuple[int, int]:
    return _storage_holders(torch.empty(1, device="cpu"))


def shares_storage(tensor: torch.Tensor) -> bool:
    return _storage_holders(tensor) != _holders_of_new_storage()


@functools.cache
def _holders_of_new_parameter() -> int:
    parameter = Parameter(torch.empty(1, device="cpu"))
    with torch.enable_grad():
        accumulator = torch.autograd.graph.get_gradient_edge(parameter)
    holders = parameter._use_count()
    del accumulator
    return int(holders)


def parameter_has_alias(parameter: Parameter) -> bool:
    """True too if a graph or a C++ module holds it, or if its memory is NumPy's, a file's or another process's."""
    return (
        shares_storage(parameter)
        or parameter._use_count() != _holders_of_new_parameter()
        or not guards.has_own_memory(parameter)
    )


def references(owner: Any, key: Any) -> int:
    return sys.getrefcount(owner[key])


@functools.cache
def _references_from_owner() -> int:
    return references({0: object()}, 0)


def is_held_elsewhere(owner: dict[Any, Any], key: Any) -> bool:
    """Whether anything but `owner` refers to its value, or to the value's memory. The caller must not, either."""
    if isinstance(owner[key], torch.Tensor) and (owner[key]._use_count() > 1 or shares_storage(owner[key])):
        return True
    return references(owner, key) > _references_from_owner()


def mark_address_untaken(tensor: torch.Tensor) -> bool:
    """Makes the storage copy-on-write with no other holder, which ends, without a copy, when code takes its address.

    False for memory that PyTorch did not allocate.
    """
    if not guards.has_own_memory(tensor):
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def address_was_taken(tensor: torch.Tensor) -> bool:
    """Since `mark_address_untaken`, whose mark this removes."""
    taken = not torch._C._is_cow_tensor(tensor)
    address_of(tensor)
    return taken
