"""Runs this stage's passes under PyTorch's PipelineStage and Schedule1F1B.

Those send tensors of fixed shapes, and leave the other ranks waiting if a stage raises. So they get a module that
never raises, and whose tensors are flat *wires*, each long enough for the largest microbatch. The first wire is a
marker. Forward it says that a stage has failed, after which all send zeros. Backward it says which gradients exist,
since zeros travel in place of None, and an optimizer treats the two differently.
"""

import inspect
import itertools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from sennit._pipeline import trees
from sennit._pipeline.errors import RefusedError, ShapesChangedError
from sennit._pipeline.passes import Passes
from sennit._pipeline.team import Team
from sennit._pipeline.trees import Outline, Slot, Tree


class Wire(NamedTuple):
    length: int
    dtype: torch.dtype
    requires_grad: bool


class Cut:
    """What crosses between two stages."""

    def __init__(self, outlines: Sequence[Outline], training: bool) -> None:
        """`outlines` has one for each microbatch."""
        self.outlines = outlines
        self.slots = [trees.slots_in(outline) for outline in outlines]
        self.payload = tuple(
            Wire(max(1, *(slot.numel for slot in same)), same[0].dtype, any(slot.requires_grad for slot in same))
            for same in zip(*self.slots, strict=False)
        )
        self.wires = (Wire(max(1, len(self.payload)), torch.float32, training), *self.payload)

    def takes(self, microbatch: int, value: Tree) -> bool:
        tensors, slots = trees.tensors_in(value), self.slots[microbatch]
        return (
            trees.alike(trees.outline_of(value), self.outlines[microbatch])
            and [slot.dtype for slot in slots] == [wire.dtype for wire in self.payload]
            and all(slot.requires_grad >= tensor.requires_grad for slot, tensor in zip(slots, tensors, strict=True))
        )


def check_pytorch() -> None:
    """Older stages ask a gradient of every tensor, and hold a buffer for every microbatch."""
    if "input_grads" not in inspect.signature(PipelineStage).parameters:
        raise RefusedError(f"the pipeline stages of PyTorch {torch.__version__} are too old; upgrade it to 2.16")


class Body:
    """One call's work on this stage, from wires to wires. Microbatches beyond the job's only fill the schedule."""

    def __init__(self, team: Team, passes: Passes, entry: Cut, exit: Cut) -> None:
        self._team, self._passes, self._job = team, passes, passes.job
        self.entry, self.exit = entry, exit
        self.failure: Exception | None = None
        self.losses: list[Tensor] = []
        self.begun = 0
        self._stopped = False

    def forward(self, microbatch: int, wires: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not self._team.is_first and not self._stopped and wires[0].tolist()[0]:
            self._stop()
        outputs = self._attempt(microbatch, lambda: self._forward(microbatch, wires[1:]))
        if outputs is None:
            outputs = [self._filled(wire, 0) for wire in self.exit.payload]
        return self._filled(self.exit.wires[0], self._stopped), *outputs

    def backward(self, microbatch: int, gradients: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        back = self._attempt(microbatch, lambda: self._backward(microbatch, gradients)) or []
        pairs = itertools.zip_longest(back, self.entry.wires)
        return [self._filled(wire, 0) if each is None and wire.requires_grad else each for each, wire in pairs]

    def _attempt(self, microbatch: int, work: Callable[[], list[Any]]) -> list[Any] | None:
        if self._stopped or microbatch >= len(self._job.sizes):
            return None
        try:
            return work()
        except Exception as error:
            self.failure = error
            traceback.clear_frames(error.__traceback__)  # memory may be what it lacked
            self._stop()
            return None

    def _stop(self) -> None:
        self._stopped = True
        self._passes.abandon()

    def _forward(self, microbatch: int, wires: Sequence[Tensor]) -> list[Tensor]:
        first = self._team.is_first
        value = self._job.inputs_of(microbatch) if first else trees.fill(self.entry.outlines[microbatch], wires)
        self._passes.ledger.add(self._entry_bytes())
        value = self._passes.forward(microbatch, value)
        if self._team.is_last:
            self.losses.append(value.detach())
            return []
        if not self.exit.takes(microbatch, value):
            raise ShapesChangedError(
                f"stage {self._team.stage} gave {trees.outline_of(value)} after {self.exit.outlines[microbatch]} for a "
                f"microbatch of the same shape; what passes between layers must not take its shape from the data, "
                f"so pad it"
            )
        triples = zip(trees.tensors_in(value), self.exit.slots[microbatch], self.exit.payload, strict=True)
        return [self._onto(wire, slot, tensor) for tensor, slot, wire in triples]

    def _backward(self, microbatch: int, wires: Sequence[Tensor | None]) -> list[Tensor | None]:
        gradients: Sequence[Tensor | None]
        if self._team.is_last:
            gradients = [torch.ones_like(self.losses[microbatch])]
        else:
            marker, *flats = wires
            assert marker is not None
            triples = zip(self.exit.slots[microbatch], flats, marker.tolist(), strict=False)
            gradients = [
                slot.unflatten(flat) if exists and flat is not None else None for slot, flat, exists in triples
            ]
        gradients = self._passes.backward(microbatch, gradients)
        self._passes.ledger.add(-self._entry_bytes())
        if self._team.is_first or not gradients:
            return []
        found = zip(gradients, self.entry.slots[microbatch], self.entry.payload, strict=True)
        back = [None if each is None else self._onto(wire, slot, each.to_dense()) for each, slot, wire in found]
        return [torch.tensor([each is not None for each in back], dtype=torch.float32).to(self._team.device), *back]

    def _entry_bytes(self) -> int:
        return sum(wire.length * wire.dtype.itemsize for wire in self.entry.payload)

    def _filled(self, wire: Wire, value: float) -> Tensor:
        return torch.full((wire.length,), value, dtype=wire.dtype, device=self._team.device)

    def _onto(self, wire: Wire, slot: Slot, tensor: Tensor) -> Tensor:
        if tensor.device != self._team.device:
            raise RefusedError(
                f"a tensor on {tensor.device} cannot pass between stages; keep it on {self._team.device}"
            )
        flat = slot.flatten(tensor)
        if len(flat) < wire.length:
            flat = torch.cat([flat, flat.new_zeros(wire.length - len(flat))])
        return flat.detach()


class _Crossing(torch.autograd.Function):
    """The whole stage, as PyTorch's sees it."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, body: Body, *wires: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.body, ctx.microbatch = body, body.begun
        body.begun += 1
        outputs = body.forward(ctx.microbatch, wires)
        pairs = zip(outputs, body.exit.wires, strict=True)
        ctx.mark_non_differentiable(*(output for output, wire in pairs if not wire.requires_grad))
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.body.backward(ctx.microbatch, gradients)


class _Shell(nn.Module):
    body: Body | None = None

    def forward(self, *wires: Tensor) -> Any:
        return _Crossing.apply(torch.empty(0, requires_grad=True), self.body, *wires)


class Runner:
    """Keeps PyTorch's stage and schedule for as long as the wires stay the same."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._shell = _Shell()
        self._made_for: object = None

    def run(self, passes: Passes, cuts: Sequence[Cut]) -> Body:
        """`cuts` are those between all stages. The caller must report the body's failure."""
        team, job = self._team, passes.job
        end = Cut([None] * len(job.sizes), job.training)
        body = Body(team, passes, *[end, *cuts, end][team.stage : team.stage + 2])
        count = max(len(job.sizes), team.stages)  # 1F1B takes no fewer
        # Making them is collective, so a change at any cut counts.
        if (wanted := ([cut.wires for cut in cuts], count, job.training)) != self._made_for:
            self._make(body, count, job.training)
            self._made_for = wanted
        # In place of the inputs and targets, which the job has.
        tokens = torch.zeros(count, dtype=end.wires[0].dtype, device=team.device)
        self._shell.body = body
        try:
            target = tokens if team.is_last and job.training else None
            self._schedule.step(*[tokens] * team.is_first, target=target, return_outputs=False)
        finally:
            self._shell.body = None
        self._stage.clear_runtime_states()
        return body

    def _make(self, body: Body, count: int, training: bool) -> None:
        team = self._team
        inputs, outputs = (tuple(map(_example_of, cut.wires)) for cut in (body.entry, body.exit))
        self._stage = PipelineStage(
            self._shell, team.stage, team.stages, team.device, inputs, outputs, group=team.pipeline
        )
        loss_fn = (lambda wires, _: wires[0].sum()) if training else None
        self._schedule = Schedule1F1B(self._stage, count, loss_fn, scale_grads=False)


def _example_of(wire: Wire) -> Tensor:
    return torch.empty(wire.length, dtype=wire.dtype, device="meta", requires_grad=wire.requires_grad)
