"""Sends rank 0's buffers within the plan, on a backend where DDP's broadcast would wait behind the all-gathers.

The script may still change them before the next forward. Only rank 0 can know that, and the backend's queue is the one
thing that must not be waited for, so rank 0 tells the others through the group's store.
"""

import secrets
from collections import defaultdict

import torch
import torch.distributed as dist

from sennit._overlap.channel import Channel


def _by_type(buffers: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    groups = defaultdict(list)
    for buffer in buffers:
        groups[buffer.dtype].append(buffer.data)
    return list(groups.values())


def _flat_bytes(group: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([buffer.reshape(-1) for buffer in group]).view(torch.uint8)


class BufferRelay:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._prefix = ""
        self._verdicts = 0
        self._shapes: list[tuple[torch.Size, torch.dtype]] = []
        self._sent: list[tuple[torch.Tensor, dist.Work]] = []

    def send(self, buffers: list[torch.Tensor]) -> None:
        """A collective, which returns at once."""
        self._sent = []
        if all(b.layout == torch.strided and b.device == self._channel.device and not b.is_quantized for b in buffers):
            self._shapes = [(buffer.shape, buffer.dtype) for buffer in buffers]
            from_rank_0 = torch._C._distributed_c10d.BroadcastOptions()
            if buffers and not self._prefix:
                # The store may also serve other models, and may have served an earlier run.
                token = torch.tensor([secrets.randbits(62)], device=self._channel.device)
                self._channel.group.broadcast([token], from_rank_0).wait()
                self._prefix = f"sennit/buffers/{token.item()}/"
            for flat in map(_flat_bytes, _by_type(buffers)):
                self._sent.append((flat, self._channel.group.broadcast([flat], from_rank_0)))

    def deliver(self, buffers: list[torch.Tensor]) -> bool:
        """All ranks call it, and get the same answer: whether their buffers are now rank 0's."""
        sent, self._sent = self._sent, []
        if not sent:
            return False
        for _, work in sent:
            work.wait()
        store = self._channel.group.get_group_store()
        self._verdicts += 1
        key = f"{self._prefix}{self._verdicts}"
        if self._channel.rank == 0:
            unchanged = self._shapes == [(buffer.shape, buffer.dtype) for buffer in buffers] and all(
                torch.equal(flat, _flat_bytes(group)) for (flat, _), group in zip(sent, _by_type(buffers), strict=True)
            )
            store.set(key, "1" if unchanged else "0")
            store.delete_key(f"{self._prefix}{self._verdicts - 3}")  # no rank can be that far behind
            return unchanged
        if store.get(key) != b"1":
            return False
        for (flat, _), group in zip(sent, _by_type(buffers), strict=True):
            pieces = flat.view(group[0].dtype).split([buffer.numel() for buffer in group])  # type: ignore[no-untyped-call]
            torch._foreach_copy_(group, [piece.view(buffer.shape) for piece, buffer in zip(pieces, group, strict=True)])
        return True
