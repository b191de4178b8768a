"""A description of the whole model, which every rank has although none need hold the model."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from sennit._pipeline import trees
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.layer_state import tensors_of
from sennit._pipeline.source import Source
from sennit._pipeline.team import Team
from sennit._pipeline.trees import Slot

Place = tuple[int, str]  # a layer, and a tensor's name within it


@dataclass(frozen=True)
class Entry:
    """One layer."""

    parameters: dict[str, Slot]
    outside: frozenset[str]  # the tensors that exist apart from any one build, and so could be tied to other layers
    build_seconds: float


@dataclass(frozen=True)
class Weight:
    """One parameter. A tied one has several layers."""

    name: str
    slot: Slot
    layers: list[int]


class Catalog:
    def __init__(self, names: Sequence[str], entries: Sequence[Entry], ties: dict[Place, Place]) -> None:
        """`ties` leads from each later use of a tensor to its first."""
        self.names, self.entries = names, entries
        self.weights: list[Weight] = []
        self.numbers: list[dict[str, int]] = []  # for each layer, its parameters' places in `weights`
        for index, entry in enumerate(entries):
            self.numbers.append({})
            for name, slot in entry.parameters.items():
                if first := ties.get((index, name)):
                    number = self.numbers[first[0]][first[1]]
                else:
                    number = len(self.weights)
                    self.weights.append(Weight(f"{names[index]}.{name}", slot, []))
                self.weights[number].layers.append(index)
                self.numbers[index][name] = number
        self.tied = [number for number, weight in enumerate(self.weights) if len(weight.layers) > 1]
        self.shared_buffers = {place for tie in ties.items() for place in tie if place[1] not in self.numbers[place[0]]}

    def holders(self, number: int, owners: Sequence[int]) -> list[int]:
        """The stages that have a copy of a weight."""
        return sorted({owners[layer] for layer in self.weights[number].layers})


def survey(source: Source, team: Team, share: range) -> tuple[Catalog, dict[int, nn.Module]]:
    """Each stage builds and describes its share of the layers. Gives the catalog, and those layers."""
    built: dict[int, nn.Module] = {}

    def describe_share() -> list[Entry]:
        entries = []
        for index in share:
            built[index], entry = _describe(source, index)
            entries.append(entry)
        return entries

    entries = [entry for stage in team.agree("building the layers", describe_share)[0] for entry in stage]
    ties = team.agree("finding tied weights", lambda: _find_ties(source, entries) if team.leads else {})[0][0]
    return Catalog(source.names, entries, ties), built


def _describe(source: Source, index: int) -> tuple[nn.Module, Entry]:
    """Builds twice, since what both builds have comes from outside."""
    earlier = {id(tensor): tensor for tensor in tensors_of(source.build(index)).values()}
    start = time.perf_counter()
    layer = source.build(index)
    seconds = time.perf_counter() - start
    tensors = tensors_of(layer)
    _require_real(source.names[index], tensors.items())
    outside = frozenset(name for name, tensor in tensors.items() if id(tensor) in earlier)
    return layer, Entry({name: Slot.of(each) for name, each in layer.named_parameters()}, outside, seconds)


def _require_real(layer_name: str, tensors: Iterable[tuple[str, Tensor]]) -> None:
    for name, tensor in tensors:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise RefusedError(
                f"{layer_name}.{name} has no values yet; give lazy modules their sizes, and pass functions that build "
                f"layers in place of a model on the meta device"
            )
        if not trees.is_plain(tensor):
            raise RefusedError(f"{layer_name}.{name} is not a plain dense tensor, so it could not move between stages")


def _find_ties(source: Source, entries: Sequence[Entry]) -> dict[Place, Place]:
    firsts: dict[int, tuple[Place, Tensor]] = {}  # holding a tensor keeps its id from being reused
    ties = {}
    for index, entry in enumerate(entries):
        for name, tensor in tensors_of(source.build(index)).items() if entry.outside else ():
            if name in entry.outside:
                first, _ = firsts.setdefault(id(tensor), ((index, name), tensor))
                if first != (index, name):
                    ties[index, name] = first
    return ties
