"""A gradient whose average is still on its way.

Clipping, loss scaling and `zero_grad` work on it without waiting: its norm comes from the control message, and factors
are kept for later. Any other use waits for the average.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _foreach_utils

from sennit._overlap import guards, ledger, ties
from sennit._overlap.journal import Journal
from sennit._overlap.slot import Slot

Tensor = torch.Tensor

METADATA_PROPERTIES = "device dtype grad_fn is_cpu is_cuda is_leaf is_meta is_sparse layout ndim requires_grad shape"
METADATA_METHODS = "__len__ dim element_size is_complex is_contiguous is_floating_point numel size stride"
METADATA = {getattr(Tensor, name).__get__ for name in METADATA_PROPERTIES.split()} | {
    getattr(Tensor, name) for name in METADATA_METHODS.split()
}
ADDRESSES = {getattr(Tensor, name) for name in guards.ADDRESS_METHODS if hasattr(Tensor, name)}


class MustWaitError(Exception):
    """A shortcut does not apply, and has changed nothing."""


def _require(condition: object) -> None:
    if not condition:
        raise MustWaitError


def _split(gradients: Sequence[Tensor]) -> tuple[list[Slot], list[Tensor]]:
    """The slots of those that are pending, and the rest."""
    slots = [ledger.slot_of_gradient(gradient) for gradient in gradients]
    return [slot for slot in slots if slot], [g for g, slot in zip(gradients, slots, strict=True) if not slot]


def _before_step(slots: list[Slot]) -> bool:
    return not any(slot.update or slot.zeroed for slot in slots)


def _agreed_norms(gradients: Sequence[Tensor]) -> list[Tensor | None]:
    """In float64, for those that are pending or tied. Gradients that are alike share one computation."""
    tables: dict[tuple[object, ...], Tensor] = {}
    found: list[Tensor | None] = []
    for gradient in gradients:
        tied = ties.tie_of(gradient)
        slot = tied.slot if tied else ledger.slot_of_gradient(gradient)
        if slot is None:
            found.append(None)
            continue
        slot.journal.note_use_of_norms()
        delivery, factors = (tied.delivery, tied.factors) if tied else (slot.delivery, slot.factors)
        key = (delivery, *map(id, factors))
        if key not in tables:
            if delivery is None or (norms := delivery.norms()) is None:
                raise MustWaitError
            for factor in factors:
                norms = norms * (factor.abs() if isinstance(factor, Tensor) else abs(factor))
            tables[key] = norms
        found.append(tied.norm(tables[key][slot.index]) if tied else tables[key][slot.index])
    return found


def _foreach_norm(gradients: Sequence[Tensor], ord: object = 2, dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
    _require(isinstance(ord, int | float) and ord == 2 and _before_step(_split(gradients)[0]))
    agreed = _agreed_norms(gradients)
    types = {dtype or gradient.dtype for gradient in gradients}
    if len(types) == 1 and len(known := [norm for norm in agreed if norm is not None]) == len(agreed):
        return torch.stack(known).to(types.pop()).unbind()
    return tuple(
        torch.linalg.vector_norm(gradient, dtype=dtype) if norm is None else norm.to(dtype or gradient.dtype, copy=True)
        for gradient, norm in zip(gradients, agreed, strict=True)
    )


def _note_factor(gradients: Sequence[Tensor], factor: Tensor | float) -> None:
    for gradient in gradients:
        if record := ties.tie_of(gradient) or ledger.slot_of_gradient(gradient):
            record.factors.append(factor)


def _vector_norm(x: Tensor, ord: object = 2, dim: object = None, keepdim: bool = False, **rest: Any) -> Tensor:
    _require(dim is None and not keepdim and rest.get("out") is None)
    return _foreach_norm([x], ord, rest.get("dtype"))[0]


def _tensor_norm(input: Tensor, p: object = 2, *args: Any, **kwargs: Any) -> Tensor:
    _require(len(args) <= 2)
    return _vector_norm(input, 2 if p == "fro" else p, *args, **kwargs)


def _foreach_multiply(gradients: Sequence[Tensor], other: object) -> Sequence[Tensor]:
    slots, others = _split(gradients)
    _require(_before_step(slots))
    factor: Tensor | float
    if isinstance(other, int | float):
        factor = other
    elif type(other) is Tensor and other.dim() == 0 and other.is_floating_point() and not other.requires_grad:
        factor = other.clone()
    else:
        raise MustWaitError
    if others:
        torch._foreach_mul_(others, factor)
    _note_factor(gradients, factor)
    return gradients


def _unscale(gradients: Sequence[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    """A finite norm proves that every element is finite."""
    slots, others = _split(gradients)
    tied = [tie for gradient in others if (tie := ties.tie_of(gradient))]
    _require(_before_step(slots) and not any(slot.factors for slot in slots) and not any(t.factors for t in tied))
    _require(torch.stack([norm for norm in _agreed_norms(gradients) if norm is not None]).isfinite().all())
    if others:
        torch._amp_foreach_non_finite_check_and_unscale_(others, found_inf, inv_scale)
    _note_factor(gradients, inv_scale.reshape(()).clone())


def _foreach_zero(gradients: Sequence[Tensor]) -> Sequence[Tensor]:
    slots, others = _split(gradients)
    if others:
        torch._foreach_zero_(others)
    for slot in slots:
        slot.zeroed = True
    return gradients


def _stop_requiring_grad(gradient: Tensor, requires_grad: bool = True) -> Tensor:
    _require(not requires_grad)
    return gradient


def _multiply(gradient: Tensor, other: object) -> Tensor:
    return _foreach_multiply([gradient], other)[0]


def _zero(gradient: Tensor) -> Tensor:
    return _foreach_zero([gradient])[0]


NORMS: dict[object, Callable[..., Any]] = {
    torch._foreach_norm: _foreach_norm,
    torch.linalg.vector_norm: _vector_norm,
    torch.norm: _tensor_norm,
    Tensor.norm: _tensor_norm,
    torch._amp_foreach_non_finite_check_and_unscale_: _unscale,
}
SHORTCUTS: dict[object, Callable[..., Any]] = NORMS | {
    torch._foreach_mul_: _foreach_multiply,
    Tensor.mul_: _multiply,
    torch._foreach_zero_: _foreach_zero,
    Tensor.zero_: _zero,
    Tensor.requires_grad_: _stop_requiring_grad,
}


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def _is_first_of(gradient: Tensor, args: tuple[Any, ...]) -> bool:
    return bool(args) and any(tensor is gradient for tensor in tensors_in(args[0]))


def _journal_of(gradient: Tensor) -> Journal | None:
    tied = ties.tie_of(gradient)
    slot = tied.slot if tied else ledger.slot_of_gradient(gradient)
    return slot.journal if slot else watched_by.get(id(gradient))


class PendingGradient(Tensor):
    """The class that a gradient has for as long as it is pending, tied or watched."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        with guards.LOCK:
            guarded = [tensor for tensor in tensors_in((args, kwargs)) if type(tensor) is cls]
            watched = any(id(tensor) in watched_by for tensor in guarded)
            if func in SHORTCUTS and guarded and not watched and _is_first_of(guarded[0], args):
                try:
                    with torch._C.DisableTorchFunctionSubclass():
                        return SHORTCUTS[func](*args, **kwargs)
                except (MustWaitError, TypeError):  # the real function will judge the arguments
                    pass
            if func in ADDRESSES and guarded and (journal := _journal_of(guarded[0])):
                journal.stop_deferring("an extension takes a gradient's address")
            ledger.settle(_split(guarded)[0])
            for tensor in guarded:
                if func in NORMS and (journal := watched_by.get(id(tensor))):
                    journal.note_use_of_norms()
                guards.touch(tensor)
                tensor.__class__ = Tensor  # type: ignore[assignment]
        try:
            return func(*args, **kwargs)
        finally:
            with guards.LOCK:
                for tensor in guarded:
                    if ties.tie_of(tensor):
                        tensor.__class__ = cls


# While warming up, gradients have this class only so that their uses are seen. By the gradient's id.
watched_by: dict[int, Journal] = {}

# Lets clip_grad_norm_ handle all gradients in one call, as it does for plain ones.
_foreach_utils._foreach_supported_types.append(PendingGradient)
