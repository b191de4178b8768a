"""Where each gradient lies in the buffers that travel, under one plan."""

import functools
from dataclasses import dataclass

import torch

from sennit._overlap import aliases
from sennit._overlap.channel import Channel
from sennit._overlap.slot import Slot
from sennit._planner import Plan

ALIGNMENT = 64
# Norms are taken in float64, on a copy of at most this many elements.
LONGEST_PIECE = 1 << 18


def padded_bytes(slot: Slot) -> int:
    return max(-(-slot.parameter.nbytes // ALIGNMENT), 1) * ALIGNMENT


def granule(channel: Channel) -> int:
    return ALIGNMENT * channel.size


def _script_holds_shared_gradient(slot: Slot) -> bool:
    """The slot and the parameter let go of it while its holders are counted."""
    is_in_place = slot.parameter.grad is slot.shared_gradient
    box, slot.shared_gradient = {0: slot.shared_gradient}, None
    if is_in_place:
        slot.parameter.grad = None
    held = aliases.is_held_elsewhere(box, 0)
    slot.shared_gradient = box[0]
    if is_in_place:
        slot.parameter.grad = box[0]
    return held


def vacate(slot: Slot, address_may_be_held: bool) -> None:
    """Takes a slot out of its layout. What the script holds of a bucket view must go on showing the gradient."""
    slot.average = torch.empty(0)
    if slot.shared_gradient is not None and not slot.stayed_behind:
        slot.stayed_behind = address_may_be_held or _script_holds_shared_gradient(slot)
        if not slot.stayed_behind:
            slot.shared_gradient = None


@dataclass
class Pieces:
    """This rank's part of one block, cut at the parameters' borders."""

    views: list[torch.Tensor]
    slot_indices: torch.Tensor


class Layout:
    """`order` maps the plan's tensors to slots. Making a layout moves the slots into it."""

    def __init__(self, plan: Plan, order: list[Slot], channel: Channel, needs_norms: bool, shared: bool) -> None:
        self.plan = plan
        self.needs_norms = needs_norms
        self.channel = channel
        self.members = [[order[tensor] for tensor in bundle] for bundle in plan.bundles]
        self._buffers = [self._place(bundle, members, shared) for bundle, members in enumerate(self.members)]
        self.blocks = [
            self._buffers[block.bundle]
            .view(torch.uint8)[block.offset : block.offset + block.bytes]
            .view(self._buffers[block.bundle].dtype)
            for block in plan.blocks
        ]

    def _place(self, bundle: int, members: list[Slot], shared: bool) -> torch.Tensor:
        first = members[0].parameter
        unit = granule(self.channel)
        size = -(-sum(map(padded_bytes, members)) // unit) * unit
        buffer = torch.zeros(size // first.itemsize, dtype=first.dtype, device=first.device)
        start = 0
        for slot in members:
            like = torch.empty_like(slot.parameter, device="meta")
            slot.bundle = bundle
            slot.average = buffer.as_strided(like.shape, like.stride(), start // like.itemsize)
            if shared and not slot.stayed_behind:
                # A storage object of its own lets the script's aliases of this one gradient be counted.
                storage = buffer.untyped_storage()[start : start + padded_bytes(slot)]
                slot.shared_gradient = buffer.new_empty(0).set_(storage, 0, like.shape, like.stride())
            start += padded_bytes(slot)
        return buffer

    @functools.cached_property
    def own_pieces(self) -> list[Pieces]:
        return [self._cut(block.bundle, view) for block, view in zip(self.plan.blocks, self.blocks, strict=True)]

    def _cut(self, bundle: int, block: torch.Tensor) -> Pieces:
        part = self.channel.own_part(block)
        views, indices = [], []
        for slot in self.members[bundle]:
            start = max(int(slot.average.storage_offset()), int(part.storage_offset()))
            end = min(int(slot.average.storage_offset()) + slot.average.numel(), int(part.storage_offset()) + len(part))
            for offset in range(start, end, LONGEST_PIECE):
                views.append(self._buffers[bundle][offset : min(offset + LONGEST_PIECE, end)])
                indices.append(slot.index)
        return Pieces(views, torch.tensor(indices, dtype=torch.int64, device=block.device))

    def name_of(self, block: int) -> str:
        members = self.members[self.plan.blocks[block].bundle]
        return members[0].name + (f" +{len(members) - 1}" if len(members) > 1 else "")
