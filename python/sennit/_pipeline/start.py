"""Gives each stage its first layers."""

from collections.abc import Sequence

from torch import nn

from sennit._pipeline import planner
from sennit._pipeline.catalog import Catalog, survey
from sennit._pipeline.holdings import Holdings, require_as_listed
from sennit._pipeline.layer_state import set_tensors, tensors_of
from sennit._pipeline.optimizing import MakeOptimizer
from sennit._pipeline.plan import Plan, even_plan, owners_in, plan_of
from sennit._pipeline.source import Source
from sennit._pipeline.team import Team
from sennit._pipeline.trees import Parcel

_DOING = "placing the layers"


def start(source: Source, team: Team, limits: Sequence[int], factory: MakeOptimizer) -> tuple[Holdings, Plan]:
    even = even_plan(len(source.names), team.stages)
    catalog, layers = survey(source, team, even.stages[team.stage].layers)
    plan = _first_plan(catalog, even, limits)
    mine = plan.stages[team.stage].layers
    wanted = range(len(source.names)) if source.is_whole else mine
    layers = {index: layer for index, layer in layers.items() if index in wanted}

    def place() -> None:
        for index in wanted:
            layers[index] = layers.pop(index) if index in layers else source.build(index)
            require_as_listed(catalog, index, layers[index])
        for index in mine:
            layers[index].to(team.device)

    team.agree(_DOING, place)
    if source.is_whole:
        _deal_from_first_stage(team, layers, owners_in(plan))
    else:
        _equalise_ties(team, catalog, layers, owners_in(plan))
    for index in mine if team.replicas > 1 else ():
        set_tensors(layers[index], team.from_first_replica(tensors_of(layers[index])))

    made: list[Holdings] = []
    team.agree("making the optimizer", lambda: made.append(Holdings(source, catalog, layers, factory)))
    made[0].release(index for index in wanted if index not in mine)
    return made[0], plan


def _first_plan(catalog: Catalog, even: Plan, limits: Sequence[int]) -> Plan:
    """Nothing has been timed yet. The cut is even, unless the parameters alone would then break the limit."""
    sizes = [sum(slot.nbytes for slot in entry.parameters.values()) for entry in catalog.entries]
    if all(
        sum(sizes[index] for index in stage.layers) <= limit for stage, limit in zip(even.stages, limits, strict=True)
    ):
        return even
    by_size = [planner.Layer(forward=size / sum(sizes)) for size in sizes]
    found = planner.plan(planner.Problem(by_size, [planner.Device()] * len(limits), microbatches=1 << 20))
    return plan_of([stage.modes for stage in found.stages])


def _deal_from_first_stage(team: Team, layers: dict[int, nn.Module], owners: Sequence[int]) -> None:
    """As in DistributedDataParallel, the model is rank 0's."""
    for index, owner in enumerate(owners):
        if owner and team.stage == 0:
            team.send_parcel(Parcel.of(tensors_of(layers[index])), owner)
        elif owner and team.stage == owner:
            set_tensors(layers[index], team.receive_tree(0, team.device))


def _equalise_ties(team: Team, catalog: Catalog, layers: dict[int, nn.Module], owners: Sequence[int]) -> None:
    here = {
        number: layers[index].get_parameter(name) for index in layers for name, number in catalog.numbers[index].items()
    }
    for number in catalog.tied:
        first, *others = catalog.holders(number, owners)
        for other in others:
            if team.stage == first:
                team.send_parcel(Parcel.of(here[number]), other)
            elif team.stage == other:
                here[number].data = team.receive_tree(first, team.device).detach()
