"""The model's state dictionary, under the names that nn.Sequential gives."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sennit._pipeline import trees
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.team import HOST, Team
from sennit._pipeline.trees import Parcel

State = dict[str, Any]


def local(holdings: Holdings) -> State:
    state: State = OrderedDict()
    for index, layer in holdings.layers.items():
        layer.state_dict(destination=state, prefix=f"{holdings.catalog.names[index]}.")
    return state


def gathered(team: Team, holdings: Holdings) -> State:
    """Copies in host memory on the leading rank, and nothing on the others."""
    parcels: list[Parcel] = []
    team.agree("state_dict(full=True)", lambda: parcels.append(Parcel.of(dict(local(holdings)))))
    state: State = OrderedDict()
    if team.leads:
        state |= trees.map_tensors(lambda tensor: tensor.to(HOST, copy=True), parcels[0].open())
        for stage in range(1, team.stages):
            state |= team.receive_tree(stage, HOST)
    elif team.replica == 0:
        team.send_parcel(parcels[0], 0)
    return state


def require_fit(holdings: Holdings, state: Mapping[str, Any], what: str) -> None:
    """`state` may have other stages' layers too."""
    names = holdings.catalog.names
    elsewhere = {name for index, name in enumerate(names) if index not in holdings.layers}
    own = local(holdings)
    missing = [key for key in own if key not in state]
    unknown = [key for key in state if key not in own and key.partition(".")[0] not in elsewhere]
    if missing or unknown:
        fault = f"lacks {missing[0]}" if missing else f"has {unknown[0]}, which the model lacks"
        raise RefusedError(f"{what} {fault}; load it into the model that it came from")
    for key, tensor in own.items():
        if isinstance(tensor, Tensor) and (shape := getattr(state[key], "shape", None)) != tensor.shape:
            raise RefusedError(
                f"{key} has the shape {shape} in {what} and {tensor.shape} in the model; load it into the model "
                f"that it came from"
            )


def assign(holdings: Holdings, state: Mapping[str, Any]) -> None:
    for index, layer in holdings.layers.items():
        own = layer.state_dict()  # which carries the modules' versions
        own.update({key: state[f"{holdings.catalog.names[index]}.{key}"] for key in own})
        layer.load_state_dict(own)
