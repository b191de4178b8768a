"""What a layer holds besides its code: parameters, buffers, extra state, and whether it trains."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn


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


def _bind_buffer(layer: nn.Module, name: str, buffer: Tensor | None) -> None:
    path, _, last = name.rpartition(".")
    layer.get_submodule(path)._buffers[last] = buffer


def set_tensors(layer: nn.Module, values: Mapping[str, Tensor | None], spared: Collection[int] = ()) -> None:
    """The layer's tensors stay the same objects, and so keep their ties. `spared` has the ids of those to leave."""
    present = buffers_of(layer) | dict(layer.named_parameters())
    for name, value in values.items():
        tensor = present.get(name)
        if tensor is None or value is None:
            _bind_buffer(layer, name, value)
        elif id(tensor) not in spared:
            tensor.data = value.detach()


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
        self._extras = copy.deepcopy(extras_of(layer))

    def changed(self) -> tuple[str, ...]:
        """The buffers that differ from the copy."""
        return tuple(name for name, now in buffers_of(self._layer).items() if _differ(now, self._copies.get(name)))

    def restore(self) -> None:
        for name, original in self._originals.items():
            _bind_buffer(self._layer, name, original)
            if original is not None and (then := self._copies[name]) is not None:
                original.data = then
        set_extras(self._layer, self._extras)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """The layer works on the copy meanwhile, which uses that up."""
        buffers, extras = buffers_of(self._layer), copy.deepcopy(extras_of(self._layer))
        try:
            self._bind(self._copies, self._extras)
            yield
        finally:
            self._bind(buffers, extras)

    def _bind(self, buffers: Mapping[str, Tensor | None], extras: Mapping[str, Any]) -> None:
        for name, buffer in buffers.items():
            _bind_buffer(self._layer, name, buffer)
        set_extras(self._layer, extras)


def _differ(first: Tensor | None, second: Tensor | None) -> bool:
    return first is not second if first is None or second is None else not torch.equal(first, second)
