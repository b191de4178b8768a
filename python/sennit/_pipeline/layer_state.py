"""What a layer holds besides its code: parameters, buffers and their notes, extra state, and whether it trains."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

Notes = dict[str, dict[str, Any]]  # by the module's path and the attribute's name

_EVERY_MODULES = frozenset(vars(nn.Module()))


def tensors_of(layer: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, each under its first name."""
    return dict(layer.named_parameters()) | dict(layer.named_buffers())


def buffers_of(layer: nn.Module) -> dict[str, Tensor | None]:
    """Also those that are not persistent, or None."""
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, module in layer.named_modules()
        for name, buffer in module._buffers.items()
    }


def buffer_bytes(layer: nn.Module) -> int:
    return sum(buffer.numel() * buffer.itemsize for buffer in layer.buffers())


def extras_of(layer: nn.Module) -> dict[str, Any]:
    return {
        path: module.get_extra_state()
        for path, module in layer.named_modules()
        if type(module).get_extra_state is not nn.Module.get_extra_state
    }


def set_extras(layer: nn.Module, extras: Mapping[str, Any]) -> None:
    for path, state in extras.items():
        layer.get_submodule(path).set_extra_state(state)


def notes_of(layer: nn.Module) -> Notes:
    """The numbers beside buffers, such as the length that a table was made for. They must stay in step with them.

    A module that also has tensors as plain attributes is left out, since its numbers may be about those.
    """
    notes = {}
    for path, module in layer.named_modules():
        if module._buffers:
            own = {name: value for name, value in vars(module).items() if name not in _EVERY_MODULES}
            if all(_is_number(value) for value in own.values() if isinstance(value, Tensor)):
                notes[path] = {name: value for name, value in own.items() if value is None or _is_number(value)}
    return notes


def set_notes(layer: nn.Module, notes: Notes) -> None:
    for path, wanted in notes.items():
        attributes = vars(layer.get_submodule(path))
        for name in attributes.keys() - wanted.keys() - _EVERY_MODULES:
            if _is_number(attributes[name]):
                del attributes[name]
        for name, value in wanted.items():
            present = attributes.get(name)
            # An equal tensor stays, since the script may share it.
            if not (_is_scalar(present) and _is_scalar(value) and (present is value or present.item() == value.item())):
                attributes[name] = value


def _is_scalar(value: object) -> TypeGuard[Tensor]:
    return type(value) is Tensor and not value.dim() and not value.requires_grad


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or _is_scalar(value)


def _bind_buffer(layer: nn.Module, name: str, buffer: Tensor | None) -> None:
    path, _, last = name.rpartition(".")
    layer.get_submodule(path)._buffers[last] = buffer


def set_tensors(layer: nn.Module, values: Mapping[str, Tensor | None], spared: Collection[int] = ()) -> None:
    """The layer's tensors stay the same objects, and so keep their ties. `spared` has the ids of those to leave."""
    present = buffers_of(layer) | dict(layer.named_parameters())
    done = set()
    for name, value in values.items():
        tensor = present.get(name)
        # Two buffers may be one tensor here, and have parted where the values come from.
        if tensor is None or value is None or (id(tensor) in done and _differ(tensor, value)):
            _bind_buffer(layer, name, value)
        elif id(tensor) not in spared:
            tensor.data = value.detach()
            done.add(id(tensor))


def training_flags(layer: nn.Module) -> tuple[bool, ...]:
    return tuple(module.training for module in layer.modules())


def set_training_flags(layer: nn.Module, flags: tuple[bool, ...]) -> None:
    for module, flag in zip(layer.modules(), flags, strict=True):
        module.training = flag


def train_as(layer: nn.Module, flags: tuple[bool, ...]) -> None:
    """Undoes `eval`, which a module may override to do more than set its flag."""
    for module, flag in zip(layer.modules(), flags, strict=True):
        if module.training != flag:
            module.train(flag)


class Snapshot:
    """A copy of what a forward pass may change."""

    def __init__(self, layer: nn.Module) -> None:
        self._layer = layer
        self._originals = buffers_of(layer)
        self._copies = {name: None if each is None else each.detach().clone() for name, each in self._originals.items()}
        self._notes, self._extras = notes_of(layer), copy.deepcopy(extras_of(layer))

    def changed(self) -> tuple[str, ...]:
        """The buffers that differ from the copy."""
        return tuple(name for name, now in buffers_of(self._layer).items() if _differ(now, self._copies.get(name)))

    def restore(self) -> None:
        for name, original in self._originals.items():
            _bind_buffer(self._layer, name, original)
            if original is not None and (then := self._copies[name]) is not None:
                original.data = then
        set_notes(self._layer, self._notes)
        set_extras(self._layer, self._extras)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """The layer works on the copy meanwhile, which uses that up."""
        present = buffers_of(self._layer), notes_of(self._layer), copy.deepcopy(extras_of(self._layer))
        try:
            self._bind(self._copies, self._notes, self._extras)
            yield
        finally:
            self._bind(*present)

    def _bind(self, buffers: Mapping[str, Tensor | None], notes: Notes, extras: Mapping[str, Any]) -> None:
        for name, buffer in buffers.items():
            _bind_buffer(self._layer, name, buffer)
        set_notes(self._layer, notes)
        set_extras(self._layer, extras)


def _differ(first: Tensor | None, second: Tensor | None) -> bool:
    return first is not second if first is None or second is None else not torch.equal(first, second)
