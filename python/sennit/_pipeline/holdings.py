"""The layers that this rank holds, and the optimizer that goes with them."""

from collections.abc import Iterable, Mapping

import torch
from torch import nn

from sennit._pipeline import optimizing
from sennit._pipeline.catalog import Catalog
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.layer_state import buffer_bytes, tensors_of
from sennit._pipeline.source import ABSENT, Source
from sennit._pipeline.trees import Slot


def require_as_listed(catalog: Catalog, index: int, layer: nn.Module) -> None:
    listed = catalog.entries[index].parameters
    found = {name: Slot.of(parameter) for name, parameter in layer.named_parameters()}
    if found != listed:
        raise RefusedError(
            f"layer {catalog.names[index]} has the parameters {found} here and {listed} elsewhere; give all ranks the "
            f"same layers"
        )


class Holdings:
    def __init__(
        self, source: Source, catalog: Catalog, layers: Mapping[int, nn.Module], factory: optimizing.MakeOptimizer
    ) -> None:
        """Of a whole model, `layers` has all, and the caller then releases those of other stages."""
        self._source, self.catalog = source, catalog
        self.layers = dict(layers)  # always in order
        real = {number: each for index, layer in layers.items() for number, each in self._numbered(index, layer)}
        self.parameters = [
            real[number] if number in real else _stand_in(weight.slot) for number, weight in enumerate(catalog.weights)
        ]
        self.optimizer = optimizing.make(factory, self.parameters)
        for number, parameter in enumerate(self.parameters):
            if number not in real:
                self.optimizer.state.pop(parameter, None)
        self._state_ratios: dict[tuple[int, torch.dtype, int], float] = {}

    def weights_here(self) -> list[int]:
        return sorted({number for index in self.layers for number in self.catalog.numbers[index].values()})

    def require_same_parameters(self) -> None:
        """The optimizer would miss a new one, and a move would lose it."""
        for index, layer in self.layers.items():
            listed = [self.parameters[number] for number in self.catalog.numbers[index].values()]
            if list(map(id, layer.parameters())) != list(map(id, listed)):
                raise RefusedError(
                    f"layer {self.catalog.names[index]} has gained, lost or replaced a parameter; make a new pipeline"
                )

    def ids_in_use(self) -> set[int]:
        return {id(tensor) for layer in self.layers.values() for tensor in tensors_of(layer).values()}

    def build(self, index: int) -> nn.Module:
        """A layer for `adopt`, whose values are yet to be set."""
        if self._source.is_whole:
            return self._source.build(index)
        # Its function may initialise a tied weight that is in training here.
        tied = [self.parameters[number] for number in {*self.catalog.numbers[index].values()} & {*self.weights_here()}]
        originals = [parameter.data for parameter in tied]
        try:
            for parameter in tied:
                parameter.data = parameter.data.clone()
            layer = self._source.build(index)
        finally:
            for parameter, values in zip(tied, originals, strict=True):
                parameter.data = values
        require_as_listed(self.catalog, index, layer)
        return layer

    def adopt(self, index: int, layer: nn.Module) -> None:
        numbered = self._numbered(index, layer)
        optimizing.substitute(self.optimizer, {id(self.parameters[number]): each for number, each in numbered})
        for number, parameter in numbered:
            self.parameters[number] = parameter
        vars(layer).pop(ABSENT, None)
        self.layers = dict(sorted((self.layers | {index: layer}).items()))

    def release(self, indices: Iterable[int]) -> None:
        """Frees what only these layers use. Their emptied parameters stay in the optimizer, as stand-ins."""
        leaving = {index: self.layers.pop(index) for index in list(indices)}
        in_use = self.ids_in_use()
        for index, layer in leaving.items():
            if self._source.is_whole:
                vars(layer)[ABSENT] = True
            for name, tensor in tensors_of(layer).items():
                if id(tensor) in in_use:
                    continue
                self.optimizer.state.pop(tensor, None)
                # A function may read the shape of what it was given, when it builds again.
                needed = not self._source.is_whole and name in self.catalog.entries[index].outside
                tensor.data = tensor.data.cpu() if needed else torch.empty(0, dtype=tensor.dtype)

    def weight_bytes(self) -> list[int]:
        """For each layer: parameters, gradients, optimizer state, and buffers with the copy that a step keeps."""
        groups = optimizing.groups_by_id(self.optimizer)
        return [
            2 * buffer_bytes(layer) + sum(self._bytes_for(each, groups.get(id(each))) for each in layer.parameters())
            for layer in self.layers.values()
        ]

    def bytes_held(self) -> int:
        """The same as it is now, for all layers together."""
        parameters = [self.parameters[number] for number in self.weights_here()]
        states = sum(optimizing.state_bytes(self.optimizer.state.get(each, {})) for each in parameters)
        buffers = sum(2 * buffer_bytes(layer) for layer in self.layers.values())
        return states + buffers + sum(each.nbytes * (1 if each.grad is None else 2) for each in parameters)

    def drop_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def _numbered(self, index: int, layer: nn.Module) -> list[tuple[int, nn.Parameter]]:
        return [(number, layer.get_parameter(name)) for name, number in self.catalog.numbers[index].items()]

    def _bytes_for(self, parameter: nn.Parameter, group: int | None) -> int:
        size = parameter.nbytes * (2 if parameter.requires_grad else 1)
        if state := self.optimizer.state.get(parameter):
            return size + optimizing.state_bytes(state)
        if group is None or not parameter.requires_grad or not parameter.nbytes:
            return size
        kind = group, parameter.dtype, parameter.dim()
        if kind not in self._state_ratios:
            settings = self.optimizer.param_groups[group]
            self._state_ratios[kind] = optimizing.state_ratio(self.optimizer, settings, parameter)
        return size + round(self._state_ratios[kind] * parameter.nbytes)


def _stand_in(slot: Slot) -> nn.Parameter:
    return nn.Parameter(torch.empty(slot.shape, dtype=slot.dtype, device="meta"), slot.requires_grad)
