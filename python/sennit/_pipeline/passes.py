"""The forward and backward passes of this stage's layers during one call, each layer in its mode."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from sennit._pipeline import trees
from sennit._pipeline.job import Job
from sennit._pipeline.layer_state import Snapshot, buffer_bytes, buffers_of
from sennit._pipeline.plan import RECOMPUTE, SWAP, Stage
from sennit._pipeline.saved import Ledger, Saved, storages_of
from sennit._pipeline.stopwatch import Stopwatch
from sennit._pipeline.swapping import Swapper
from sennit._pipeline.tracing import Gradients, Trace
from sennit._pipeline.trees import Tree


class Measured(NamedTuple):
    """Of one layer, for one microbatch."""

    forward: float
    backward: float
    saved: int


@dataclass(frozen=True)
class _Replay:
    """What a recomputed layer holds."""

    value: Tree
    state: Snapshot
    nbytes: int


@dataclass(frozen=True)
class _Away:
    trace: Trace


_Record = Trace | _Replay | _Away | None  # None if the layer has no backward


def replay_bytes(layer: nn.Module, value: Tree) -> int:
    return sum(tensor.numel() * tensor.itemsize for tensor in trees.tensors_in(value)) + buffer_bytes(layer)


class Passes:
    def __init__(
        self,
        job: Job,
        layers: Mapping[int, nn.Module],
        stage: Stage,
        changing: Mapping[int, Collection[str]],
        in_flight: int,
        swapper: Swapper,
        on_gradients_ready: Callable[[int], None],
    ) -> None:
        """`changing` has the buffers that each layer's forward writes to."""
        self.job, self._layers, self._in_flight, self._swapper = job, layers, in_flight, swapper
        self._on_gradients_ready = on_gradients_ready
        self._modes = dict(zip(stage.layers, stage.modes, strict=True))
        self.ledger = Ledger()
        self._stopwatch = Stopwatch(job.device)
        self._changing = changing
        self._weights = {index: storages_of(layer.parameters()) for index, layer in layers.items()}
        self._have_buffers = {index for index, layer in layers.items() if buffers_of(layer)}
        self._most_saved = dict.fromkeys(layers, 0)
        self._records: dict[int, dict[int, _Record]] = {}  # by microbatch and layer
        self._announced = 0  # so many microbatches' backward passes the swapper knows of

    def forward(self, microbatch: int, value: Tree) -> Tree:
        records = self._records[microbatch] = {}
        for index, layer in self._layers.items():
            try:
                if self.job.training:
                    value, records[index] = self._forward_layer(index, microbatch, value)
                else:
                    value = self.job.call(index, layer, microbatch, value)
            except Exception as error:
                error.add_note(f"in the forward pass of layer {self.job.names[index]}")
                raise
        self._announce_backward(microbatch)
        return value

    def backward(self, microbatch: int, gradients: Gradients) -> Gradients:
        records = self._records.pop(microbatch)
        for index in reversed(self._modes):
            try:
                gradients = self._backward_layer(index, microbatch, records.pop(index), gradients)
            except Exception as error:
                error.add_note(f"in the backward pass of layer {self.job.names[index]}")
                raise
            if microbatch == len(self.job.sizes) - 1:
                self._on_gradients_ready(index)
        return gradients

    def abandon(self) -> None:
        """Frees all activations."""
        self._records.clear()
        self._swapper.forget()

    def measured(self) -> list[Measured]:
        median = self._stopwatch.median
        return [Measured(median((index, "F")), median((index, "B")), size) for index, size in self._most_saved.items()]

    def _saved_for(self, index: int) -> Saved:
        if index not in self._have_buffers:
            return Saved(self.job.device, self._weights[index])
        buffers = buffers_of(self._layers[index])  # which a pass may have replaced
        own = self._weights[index] | storages_of(buffers.values())
        return Saved(self.job.device, own, storages_of(map(buffers.get, self._changing[index])))

    def _trace(self, index: int, microbatch: int, value: Tree) -> tuple[Tree, Trace]:
        trace = Trace(self._saved_for(index))
        output = trace.forward(functools.partial(self.job.call, index, self._layers[index], microbatch), value)
        self.ledger.add(trace.saved.nbytes)
        return output, trace

    def _free(self, trace: Trace) -> None:
        trace.saved.drop()
        self.ledger.add(-trace.saved.nbytes)

    def _forward_layer(self, index: int, microbatch: int, value: Tree) -> tuple[Tree, _Record]:
        replay = self._replay_of(index, value) if self._modes[index] == RECOMPUTE else None
        start = self._stopwatch.now()
        output, trace = self._trace(index, microbatch, value)
        self._stopwatch.note((index, "F"), start)
        self._most_saved[index] = max(self._most_saved[index], trace.saved.nbytes)
        if not trace.has_backward:
            self._free(trace)
            return output, None
        if replay:
            self.ledger.add(replay.nbytes)
            self._free(trace)
            return output, replay
        if self._modes[index] == SWAP and trace.saved.nbytes:
            self._swapper.put_away(trace.saved)
            return output, _Away(trace)
        return output, trace

    def _replay_of(self, index: int, value: Tree) -> _Replay:
        """Copies the input, since this layer or a later one may write to it."""
        layer = self._layers[index]
        with torch.no_grad():
            copy = trees.map_tensors(lambda tensor: tensor.clone().requires_grad_(tensor.requires_grad), value)
        return _Replay(copy, Snapshot(layer), replay_bytes(layer, value))

    def _backward_layer(self, index: int, microbatch: int, record: _Record, gradients: Gradients) -> Gradients:
        if record is None:
            return []
        if isinstance(record, _Replay):
            with record.state.revisited():
                trace = self._trace(index, microbatch, record.value)[1]
        elif isinstance(record, _Away):
            trace = record.trace
            self._swapper.take(trace.saved)
        else:
            trace = record
        start = self._stopwatch.now()
        gradients = trace.backward(gradients)
        self._free(trace)
        self._stopwatch.note((index, "B"), start)
        if isinstance(record, _Replay):
            self.ledger.add(-record.nbytes)
        return gradients

    def _announce_backward(self, microbatch: int) -> None:
        """Under 1F1B the oldest microbatch's backward comes next, once the stage has its share in flight."""
        count = len(self.job.sizes)
        while self._announced < (count if microbatch == count - 1 else microbatch + 2 - self._in_flight):
            records = reversed(self._records[self._announced].values())
            self._swapper.expect(record.trace.saved for record in records if isinstance(record, _Away))
            self._announced += 1
