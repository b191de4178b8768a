"""The tensors that autograd saves in one layer's forward pass: counted, and open to being taken away for a while."""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sennit._pipeline import trees


class Ledger:
    """The bytes of activations on the device. Thread-safe."""

    def __init__(self) -> None:
        self.peak = self._held = 0
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            self._held += size
            self.peak = max(self.peak, self._held)


@dataclass(eq=False, slots=True)
class _Entry:
    tensor: Tensor | None
    version: int
    block: int = -1


class _View(NamedTuple):
    """Where an entry lies in its block."""

    dtype: torch.dtype
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]


def storages_of(*groups: Iterable[Tensor | None]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for group in groups for tensor in group if tensor is not None}


class Saved:
    """A block is a whole storage, however many saved tensors view it. Those of the layer's own tensors do not count."""

    def __init__(self, device: torch.device, own: Collection[int], changing: Collection[int] = ()) -> None:
        """Both are addresses of storages. What lies in a changing one is copied, as later forwards write to it."""
        self.nbytes = 0
        self._device, self._own, self._changing = device, own, changing
        self._numbers: dict[int, int] = {}  # of the blocks, by address
        self._storages: list[torch.UntypedStorage] = []
        self._entries: list[_Entry] = []  # those that lie in blocks
        self._views: dict[_Entry, _View] = {}

    def recording(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._pack, _unpack)

    def blocks(self) -> list[Tensor]:
        return [torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage) for storage in self._storages]

    def drop(self) -> None:
        for entry in self._entries:
            entry.tensor = None
        self._storages = []

    def drop_for_now(self) -> None:
        """Once the blocks have been copied. A tensor that has been written to since it was saved stays lost."""
        for entry in self._entries:
            if (tensor := entry.tensor) is not None and tensor._version == entry.version:
                self._views[entry] = _View(tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())
        self.drop()

    def restore(self, blocks: list[Tensor]) -> None:
        for entry, view in self._views.items():
            tensor = torch.empty(0, dtype=view.dtype, device=self._device)
            tensor.set_(blocks[entry.block].untyped_storage(), view.offset, view.shape, view.stride)
            entry.tensor, entry.version = tensor, tensor._version

    def _pack(self, tensor: Tensor) -> _Entry:
        tensor = tensor.detach()
        entry = _Entry(tensor, tensor._version)
        if not trees.is_plain(tensor) or tensor.device != self._device or tensor.is_conj() or tensor.is_neg():
            return entry
        storage = tensor.untyped_storage()
        if not tensor.numel() or tensor._is_zerotensor():
            return entry
        if (address := storage.data_ptr()) in self._changing:
            tensor = tensor.clone()
            return _Entry(tensor, tensor._version)
        if address not in self._own:
            if address not in self._numbers:
                self._numbers[address] = len(self._storages)
                self._storages.append(storage)
                self.nbytes += storage.nbytes()
            entry.block = self._numbers[address]
            self._entries.append(entry)
        return entry


def _unpack(entry: _Entry) -> Tensor:
    """Autograd leaves this check to whoever has hooks."""
    if entry.tensor is None or entry.tensor._version != entry.version:
        raise RuntimeError(
            "a tensor that backward needs has been modified by an in-place operation; use the operation's other form"
        )
    return entry.tensor
