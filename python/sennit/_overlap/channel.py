"""How blocks travel over each kind of backend. Every operation is a sum in place, and returns at once."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from sennit import _backend
from sennit._overlap.wire import Wire


class Channel:
    """Any backend. Only whole all-reduces, which need no order among them."""

    splits = False
    preemptive = False
    # Above 0, it has the engine keep few bytes of the gradients in flight.
    control_priority = 0
    wire = Wire()
    # Then a whole all-reduce may send fewer bytes than its halves.
    has_servers = False

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self.group = group
        self.device = device
        self.rank = group.rank()
        self.size = group.size()
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None  # of the last backward

    def own_part(self, block: torch.Tensor) -> torch.Tensor:
        """Where a reduce-scatter leaves this rank's sums. The rank count divides every block."""
        share = block.numel() // self.size
        return block[self.rank * share : (self.rank + 1) * share]

    def all_reduce(self, block: torch.Tensor, priority: int = 0) -> dist.Work:
        return self.group.allreduce([block])

    def reduce_scatter(self, block: torch.Tensor, priority: int) -> tuple[dist.Work, Any]:
        """Also returns what the block's all-gather needs."""
        raise NotImplementedError

    def all_gather(self, reduced: Any, priority: int) -> dist.Work:
        raise NotImplementedError

    def collectives_so_far(self) -> object:
        """Equal to an earlier answer only if the group has run none since."""
        try:
            backend: Any = self.group._get_backend(self.device)  # under `sennit run`, not the group's default one
            return backend._get_sequence_number_for_group()
        except RuntimeError:
            return object()

    def note_stream(self) -> None:
        if self._stream is not None:
            self._stream = torch.cuda.current_stream(self.device)

    @contextlib.contextmanager
    def on_training_stream(self) -> Iterator[None]:
        """Late work goes where the script would have put it, and the stream that needs the result waits for it."""
        if self._stream is None or (current := torch.cuda.current_stream(self.device)) == self._stream:
            yield
            return
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)

    def synchronize(self) -> None:
        if self._stream is not None:
            torch.cuda.synchronize(self.device)


class InOrderChannel(Channel):
    """A backend that runs operations one after another, so that an all-gather can be queued behind its reduction."""

    splits = True

    # PyTorch has renamed these two.
    _reduce_scatter: Any = staticmethod(getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor)
    _all_gather: Any = staticmethod(getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor)

    def reduce_scatter(self, block: torch.Tensor, priority: int) -> tuple[dist.Work, Any]:
        return self._reduce_scatter(self.own_part(block), block, group=self.group, async_op=True), block

    def all_gather(self, reduced: Any, priority: int) -> dist.Work:
        work: dist.Work = self._all_gather(reduced, self.own_part(reduced), group=self.group, async_op=True)
        return work


class HeldChannel(Channel):
    """sennit's engine: held all-reduces, with priorities that reach the wire."""

    splits = True
    preemptive = True

    def __init__(self, group: dist.ProcessGroup, device: torch.device, backend: Any) -> None:
        super().__init__(group, device)
        self._backend = backend

    def all_reduce(self, block: torch.Tensor, priority: int = 0) -> dist.Work:
        work: dist.Work = self._backend.sum(block, priority, self.wire.float32_bytes)
        return work

    def reduce_scatter(self, block: torch.Tensor, priority: int) -> tuple[dist.Work, Any]:
        held = self._backend.hold(block, priority, self.wire.float32_bytes)
        return held.reduced, held

    def all_gather(self, reduced: Any, priority: int) -> dist.Work:
        work: dist.Work = reduced.release(priority)
        return work


def open_channel(group: dist.ProcessGroup, device: torch.device) -> Channel:
    if (backend := _backend.of(group, device.type)) is not None:
        return InOrderChannel(group, device) if backend.in_order else HeldChannel(group, device, backend)
    if device.type == "cuda" and "nccl" in group._get_backend(device).name():
        return InOrderChannel(group, device)
    return Channel(group, device)
