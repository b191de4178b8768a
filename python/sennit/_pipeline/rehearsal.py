"""Learns every layer's shapes and memory before a step needs them, from one microbatch that leaves no trace.

PyTorch's stages must know their shapes in advance. Its own way to learn them holds a whole stage's activations, and
leaves the other ranks waiting if a layer raises.
"""

import functools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from torch import nn

from sennit._pipeline import trees
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.job import Job
from sennit._pipeline.layer_state import Snapshot
from sennit._pipeline.passes import replay_bytes
from sennit._pipeline.saved import Saved, storages_of
from sennit._pipeline.stopwatch import Stopwatch
from sennit._pipeline.team import Team
from sennit._pipeline.tracing import Trace
from sennit._pipeline.trees import Outline, Parcel, Tree

_MOST_KNOWN = 256


@dataclass(frozen=True)
class Rehearsed:
    """One layer on one kind of microbatch. None of it depends on the plan."""

    input: Outline
    boundary: int  # the input's bytes
    replay: int  # the bytes that recomputing holds
    saved: int = 0
    seconds: float = 0  # forward, with cold caches
    has_backward: bool = False
    changing: tuple[str, ...] = ()  # the buffers that forward writes to


class Rehearsals:
    """Every rank knows those of all replicas, so that all come to the same plan."""

    def __init__(self, team: Team, holdings: Holdings) -> None:
        self._team, self._holdings = team, holdings
        self._known: dict[Hashable, list[Rehearsed]] = {}  # the most recently used last

    def forget(self) -> None:
        self._known.clear()

    def of(self, job: Job, kinds: Sequence[Sequence[Hashable]]) -> list[list[list[Rehearsed]]]:
        """`kinds` has a key for each replica's microbatches. Gives the results by replica, microbatch and layer."""
        while any(missing := [[kind for kind in own if kind not in self._known][:1] for own in kinds]):
            replica = self._team.replica
            microbatch = kinds[replica].index(missing[replica][0]) if missing[replica] else None
            found = self._team.agree("trying the layers", functools.partial(self._rehearse, job, microbatch))
            for own, stages in zip(missing, found, strict=True):
                self._known |= {kind: [layer for stage in stages for layer in stage] for kind in own}
        results = [[self._known[kind] for kind in own] for own in kinds]
        for kind in dict.fromkeys(kind for own in kinds for kind in own):
            self._known[kind] = self._known.pop(kind)
        for kind in list(self._known)[:-_MOST_KNOWN]:
            del self._known[kind]
        return results

    def _rehearse(self, job: Job, microbatch: int | None) -> list[Rehearsed]:
        team = self._team
        results: list[Rehearsed] = []
        if microbatch is None:
            return results
        onward = Parcel.of([])  # the value in a list, which stays empty after a failure
        try:
            arrived = [job.inputs_of(microbatch)] if team.is_first else team.receive_tree(team.stage - 1, team.device)
            if arrived:
                value = arrived.pop()
                for index, layer in self._holdings.layers.items():
                    value, result = self._rehearse_layer(job, microbatch, index, layer, value)
                    results.append(result)
                onward = Parcel.of([value])
        finally:
            if not team.is_last:
                team.send_parcel(onward, team.stage + 1)
        return results

    def _rehearse_layer(
        self, job: Job, microbatch: int, index: int, layer: nn.Module, value: Tree
    ) -> tuple[Tree, Rehearsed]:
        outline = trees.outline_of(value)
        given = outline, sum(slot.nbytes for slot in trees.slots_in(outline)), replay_bytes(layer, value)
        if not job.training and index == len(job.names) - 1:
            return None, Rehearsed(*given)  # so that a metric sees each microbatch once
        call = functools.partial(job.call, index, layer, microbatch)
        snapshot, stopwatch = Snapshot(layer), Stopwatch(job.device)
        trace = Trace(Saved(job.device, storages_of(layer.parameters(), layer.buffers())))
        try:
            start = stopwatch.now()
            output = trace.forward(call, value) if job.training else call(value)
            stopwatch.note(index, start)
            changing = snapshot.changed()
        except Exception as error:
            error.add_note(f"in the forward pass of layer {job.names[index]}")
            raise
        finally:
            trace.saved.drop()
            snapshot.restore()
        self._require_self_contained(index, trace, changing)
        measured = trace.saved.nbytes, stopwatch.median(index), trace.has_backward
        return output, Rehearsed(*given, *measured, changing)

    def _require_self_contained(self, index: int, trace: Trace, changing: Collection[str]) -> None:
        """Each of these faults would silently go wrong under some plan."""
        catalog = self._holdings.catalog
        own = set(map(id, self._holdings.layers[index].parameters()))
        user = f"layer {catalog.names[index]}" + " or the loss function" * (index == len(catalog.names) - 1)
        if trace.reaches_another():
            raise RefusedError(
                f"{user} uses a tensor that another layer has put aside; pass it along with the layers' outputs"
            )
        if any(isinstance(leaf, nn.Parameter) and id(leaf) not in own for leaf in trace.leaves()):
            raise RefusedError(
                f"{user} uses a parameter that is not the layer's own; make it an attribute of the layer too, or pass "
                f"what comes of it along with the layers' outputs"
            )
        for name in changing if self._team.stages > 1 else ():
            if (index, name) in catalog.shared_buffers:
                raise RefusedError(
                    f"the buffer {catalog.names[index]}.{name} changes in forward and other layers share it; give each "
                    f"layer its own, or join them into one layer"
                )
