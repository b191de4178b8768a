"""The tensors that autograd saves in one layer's forward pass: counted, and open to being taken away for a while."""

import threading
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sennit._pipeline import trees
from sennit._pipeline.layer_state import tensors_of


class Ledger:
    """The bytes of activations on the device. Thread-safe."""

    def __init__(self) -> None:
        self.peak = self._held = 0
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            self._held += size
            self.peak = max(self.peak, self._held)


@dataclass(eq=False)
class _Entry:
    tensor: Tensor | None
    version: int


@dataclass(frozen=True)
class _View:
    """Where an entry lies in a block."""

    entry: _Entry
    block: int
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]


def storages_of(layer: nn.Module) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors_of(layer).values()}


class Saved:
    """A block is a whole storage, however many saved tensors view it. Those of the layer's own tensors do not count."""

    def __init__(self, own_storages: set[int], device: torch.device) -> None:
        self.nbytes = 0
        self._own, self._device = own_storages, device
        self._numbers: dict[int, int] = {}  # of the blocks, by address
        self._storages: list[torch.UntypedStorage] = []
        self._views: list[_View] = []

    def recording(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._pack, _unpack)

    def blocks(self) -> list[Tensor]:
        return [torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage) for storage in self._storages]

    def drop(self) -> None:
        """Lets go of the blocks. A tensor that has been written to since it was saved cannot be restored."""
        self._views = [view for view in self._views if _drop_if_intact(view.entry)]
        self._storages = []

    def restore(self, blocks: list[Tensor]) -> None:
        for view in self._views:
            tensor = torch.empty(0, dtype=view.dtype, device=self._device)
            tensor.set_(blocks[view.block].untyped_storage(), view.offset, view.shape, view.stride)
            view.entry.tensor, view.entry.version = tensor, tensor._version

    def _pack(self, tensor: Tensor) -> _Entry:
        entry = _Entry(tensor.detach(), tensor._version)
        if not trees.is_plain(tensor) or tensor.device != self._device or tensor.is_conj() or tensor.is_neg():
            return entry
        storage = tensor.untyped_storage()
        if tensor.numel() and not tensor._is_zerotensor() and (address := storage.data_ptr()) not in self._own:
            if address not in self._numbers:
                self._numbers[address] = len(self._storages)
                self._storages.append(storage)
                self.nbytes += storage.nbytes()
            offset = int(tensor.storage_offset())
            self._views.append(
                _View(entry, self._numbers[address], tensor.dtype, offset, tensor.shape, tensor.stride())
            )
        return entry


def _is_intact(entry: _Entry) -> bool:
    return entry.tensor is not None and entry.tensor._version == entry.version


def _drop_if_intact(entry: _Entry) -> bool:
    intact = _is_intact(entry)
    entry.tensor = None
    return intact


def _unpack(entry: _Entry) -> Tensor:
    """Autograd leaves this check to whoever has hooks."""
    if entry.tensor is None or not _is_intact(entry):
        raise RuntimeError(
            "a tensor that backward needs has been modified by an in-place operation; use the operation's other form"
        )
    return entry.tensor
