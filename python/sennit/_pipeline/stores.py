"""Where swapped activations wait. All calls block."""

import ctypes
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class Store(Protocol):
    def mark(self) -> Any:
        """Called by the thread that computes: stands for the work that it has given the device so far."""

    def reach(self, mark: Any) -> None:
        """Waits for that work."""

    def put(self, blocks: Sequence[Tensor]) -> Any:
        """Copies flat tensors of bytes. Gives a ticket, which is good for one `get`."""

    def get(self, ticket: Any) -> list[Tensor]: ...

    def clear(self) -> None:
        """Voids all tickets."""


def store_for(device: torch.device) -> Store:
    return PinnedStore(device) if device.type == "cuda" else FileStore()


class FileStore:
    """A file without a name in the temporary folder, so that nothing outlives the process."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile(prefix="sennit-swap-") as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # offsets, by size

    def mark(self) -> None:
        return None

    def reach(self, mark: None) -> None:
        """A CPU has done its work already."""

    def put(self, blocks: Sequence[Tensor]) -> list[tuple[int, int]]:
        extents = [(self._place_for(block.nbytes), block.nbytes) for block in blocks]
        for block, (offset, _) in zip(blocks, extents, strict=True):
            self._transfer(os.pwritev, block, offset)
        return extents

    def get(self, ticket: list[tuple[int, int]]) -> list[Tensor]:
        blocks = [torch.empty(size, dtype=torch.uint8) for _, size in ticket]
        for block, (offset, size) in zip(blocks, ticket, strict=True):
            self._transfer(os.preadv, block, offset)
            self._free[size].append(offset)
        return blocks

    def clear(self) -> None:
        self._end = 0
        self._free.clear()

    def _place_for(self, size: int) -> int:
        if self._free[size]:
            return self._free[size].pop()
        self._end += size
        return self._end - size

    def _transfer(self, call: Callable[[int, list[memoryview], int], int], block: Tensor, offset: int) -> None:
        rest = memoryview((ctypes.c_char * block.nbytes).from_address(block.data_ptr())).cast("B")
        try:
            while rest:
                if not (done := call(self._descriptor, [rest], offset)):
                    raise OSError("the swap file has ended early")
                rest, offset = rest[done:], offset + done
        except OSError as error:
            error.add_note(
                f"while swapping to {tempfile.gettempdir()}; set TMPDIR to a disk with room, or swap_bandwidth=0"
            )
            raise


class PinnedStore:
    """Pinned host memory, reached through a stream of its own. PyTorch's allocator reuses the buffers."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._computing = torch.cuda.current_stream(device)

    def mark(self) -> torch.cuda.Event:
        self._computing = torch.cuda.current_stream(self._device)
        event: torch.cuda.Event = self._computing.record_event()
        return event

    def reach(self, mark: torch.cuda.Event) -> None:
        mark.synchronize()

    def put(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            pinned = [torch.empty(block.nbytes, dtype=torch.uint8, pin_memory=True) for block in blocks]
            for copy, block in zip(pinned, blocks, strict=True):
                copy.copy_(block, non_blocking=True)
            self._stream.synchronize()
        return pinned

    def get(self, ticket: list[Tensor]) -> list[Tensor]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            blocks = [copy.to(self._device, non_blocking=True) for copy in ticket]
            for block in blocks:
                block.record_stream(self._computing)  # or its memory could be reused while backward still reads it
            self._stream.synchronize()
        ticket.clear()
        return blocks

    def clear(self) -> None:
        """The tickets own the buffers."""
