"""Moves layers between stages, with their optimizer state. An old owner lets go only once every new one is ready."""

from typing import Any

from torch import nn

from sennit._pipeline import layer_state, optimizing, trees
from sennit._pipeline.errors import FailedError, RefusedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.plan import Plan, owners_in
from sennit._pipeline.team import HOST, Team
from sennit._pipeline.trees import Parcel, Tree

_DOING = "moving layers"


class Move:
    """All ranks make one and call `carry_out`, between steps."""

    def __init__(self, team: Team, holdings: Holdings, old: Plan, new: Plan) -> None:
        self._team, self._holdings = team, holdings
        pairs = enumerate(zip(owners_in(old), owners_in(new), strict=True))
        self._routes = {index: (giver, taker) for index, (giver, taker) in pairs if giver != taker}
        self._leaving: dict[int, Parcel] = {}
        self._arriving: dict[int, Parcel] = {}
        self._built: dict[int, nn.Module] = {}
        self._on_device: list[tuple[nn.Parameter, list[str]]] = []  # the keys of optimizer state that belongs there

    def carry_out(self, limit: int) -> None:
        """If this raises, all is as it was. Otherwise `settle` must follow."""
        if not self._routes:
            return
        team = self._team
        try:
            labels = team.agree(_DOING, self._pack)[team.replica]
            team.agree(
                _DOING, lambda: self._make_room({index: label for own in labels for index, label in own.items()})
            )
            for index, (giver, taker) in self._routes.items():
                if team.stage == giver:
                    team.send(self._leaving[index].flats, taker)
                elif team.stage == taker:
                    team.receive(self._arriving[index].flats, giver)
            team.agree(_DOING, lambda: self._install(limit))
        except (FailedError, RefusedError):
            self._holdings.release(index for index in self._built if index in self._holdings.layers)
            raise
        self._holdings.release(self._leaving)
        self._leaving.clear()

    def settle(self) -> None:
        """Brings to the device whatever had to wait in host memory for the old layers to go."""
        if self._routes:
            self._team.agree(_DOING, self._bring_to_device)

    def _pack(self) -> dict[int, bytes]:
        for index, (giver, _) in self._routes.items():
            if giver == self._team.stage:
                self._leaving[index] = Parcel.of(self._contents(self._holdings.layers[index]))
        return {index: parcel.label for index, parcel in self._leaving.items()}

    def _contents(self, layer: nn.Module) -> Tree:
        optimizer = self._holdings.optimizer
        groups = optimizing.groups_by_id(optimizer)
        parameters = dict(layer.named_parameters())
        states = {name: dict(optimizer.state.get(each, {})) for name, each in parameters.items()}
        return {
            "tensors": layer_state.buffers_of(layer) | parameters,
            "notes": layer_state.notes_of(layer),
            "extras": layer_state.extras_of(layer),
            "training": layer_state.training_flags(layer),
            "groups": {name: groups.get(id(each)) for name, each in parameters.items()},
            "states": states,
            "on device": {name: [key for key in state if _is_off_host(state[key])] for name, state in states.items()},
        }

    def _make_room(self, labels: dict[int, bytes]) -> None:
        for index, (_, taker) in self._routes.items():
            if taker == self._team.stage:
                self._built[index] = self._holdings.build(index)
                self._arriving[index] = Parcel.blank(labels[index], HOST)

    def _install(self, limit: int) -> None:
        arriving_bytes = sum(flat.nbytes for parcel in self._arriving.values() for flat in parcel.flats)
        fits_beside_the_old = self._holdings.bytes_held() + arriving_bytes <= limit
        for index, layer in self._built.items():
            self._install_layer(index, layer, self._arriving.pop(index).open())
        if fits_beside_the_old:
            self._bring_to_device()

    def _install_layer(self, index: int, layer: nn.Module, contents: Tree) -> None:
        optimizer = self._holdings.optimizer
        tied = self._holdings.ids_in_use()
        self._holdings.adopt(index, layer)
        layer_state.set_tensors(layer, contents["tensors"], spared=tied)
        layer_state.set_notes(layer, contents["notes"])
        layer_state.set_extras(layer, contents["extras"])
        layer_state.set_training_flags(layer, contents["training"])
        groups = optimizing.groups_by_id(optimizer)
        for name, parameter in layer.named_parameters():
            if groups.get(id(parameter)) != contents["groups"][name]:
                raise RefusedError(
                    f"{self._holdings.catalog.names[index]}.{name} is in different optimizer groups on two ranks; "
                    f"put all parameters in the optimizer from the start, frozen ones too"
                )
            if id(parameter) not in tied:
                parameter.requires_grad_(contents["tensors"][name].requires_grad)
                if state := contents["states"][name]:
                    optimizer.state[parameter] = state
                    self._on_device.append((parameter, contents["on device"][name]))

    def _bring_to_device(self) -> None:
        device = self._team.device
        for layer in self._built.values():
            layer.to(device)
        for parameter, keys in self._on_device:
            state = self._holdings.optimizer.state[parameter]
            for key in keys:
                state[key] = trees.map_tensors(lambda tensor: tensor.to(device), state[key])


def _is_off_host(value: Any) -> bool:
    return any(tensor.device != HOST for tensor in trees.tensors_in(value))
