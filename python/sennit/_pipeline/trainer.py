"""A step from start to end, and the changes of plan between steps. All ranks call each method together."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from sennit import _settings
from sennit._pipeline import gradients, layer_state
from sennit._pipeline.balancer import Balancer, Cluster, Demand, Size, Sizes, largest
from sennit._pipeline.dice import Dice
from sennit._pipeline.errors import FailedError, RefusedError, ShapesChangedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.intents import Intent, Intents
from sennit._pipeline.job import Job, LossFunction
from sennit._pipeline.moving import Move
from sennit._pipeline.passes import Measured, Passes
from sennit._pipeline.plan import SWAP, Plan, even_sizes, owners_in
from sennit._pipeline.planner import UNLIMITED
from sennit._pipeline.rehearsal import Rehearsals, Rehearsed
from sennit._pipeline.stage import Cut, Runner
from sennit._pipeline.swapping import Swapper
from sennit._pipeline.team import Team
from sennit._pipeline.trees import Tree


@dataclass(frozen=True)
class Options:
    microbatches: int
    max_grad_norm: float | None
    limits: Sequence[int]  # of each stage's memory
    swap_bandwidth: float


@dataclass(frozen=True)
class Call:
    """What the script passed to `step` or `evaluate`."""

    name: str
    inputs: Tree
    targets: Tree
    loss_fn: LossFunction
    training: bool
    autocast: torch.dtype | None


class _Report(NamedTuple):
    """What a rank tells the others after its passes."""

    loss: float
    measured: list[Measured]


class Trainer:
    def __init__(self, team: Team, holdings: Holdings, plan: Plan, dice: Dice, options: Options) -> None:
        self._team, self._holdings, self._dice, self._options = team, holdings, dice, options
        link = team.measure_link()
        build_seconds = [entry.build_seconds for entry in holdings.catalog.entries]
        self._balancer = Balancer(plan, Cluster(options.limits, link.bandwidth, link.round_trip, build_seconds))
        self._rehearsals = Rehearsals(team, holdings)
        self._runner = Runner(team)
        self._swapper = Swapper(team.device, options.swap_bandwidth)
        self._limit = options.limits[team.stage]
        self._may_swap = self._limit != UNLIMITED
        self._has_warned_of_memory = False
        self.steps = self.peak_memory = 0

    @property
    def plan(self) -> Plan:
        return self._balancer.plan

    def step(self, call: Call) -> float:
        with torch.enable_grad():
            return self._with_fresh_shapes_if_need_be(call)

    def evaluate(self, call: Call) -> float:
        layers = self._holdings.layers.values()
        flags = [layer_state.training_flags(layer) for layer in layers]
        try:
            with torch.no_grad():
                return self._with_fresh_shapes_if_need_be(call)
        finally:
            for layer, own in zip(layers, flags, strict=True):
                layer_state.train_as(layer, own)

    def pin(self, plan: Plan | None) -> None:
        """If it raises, the old plan stays."""

        def check_swapping() -> None:
            if plan and SWAP in plan.stages[self._team.stage].modes:
                if not self._swapper.bandwidth():
                    raise RefusedError(f"stage {self._team.stage} cannot swap; keep or recompute its layers")
                self._may_swap = True

        self._team.agree("pin", check_swapping)
        if plan:
            self._move_to(plan).settle()
        self._balancer.pinned = plan is not None

    def _with_fresh_shapes_if_need_be(self, call: Call) -> float:
        """A failed try changes nothing, and the script may have changed a layer since its rehearsal."""
        with self._dice.borrowed():
            with contextlib.suppress(ShapesChangedError):
                return self._try(call)
            self._rehearsals.forget()
            return self._try(call)

    def _try(self, call: Call) -> float:
        team = self._team
        intents = Intents(team.agree(call.name, functools.partial(self._intent, call)))
        trainable = intents.trainable(self._holdings.catalog)
        if not call.training and team.replicas > 1:
            self._take_first_replicas_buffers()

        sizes = [even_sizes(rows, min(rows, self._options.microbatches)) for rows in intents.rows()]
        job = Job(
            call.inputs,
            call.targets,
            call.loss_fn,
            call.training,
            sizes[team.replica],
            sum(map(sum, sizes)),
            self._holdings.catalog.names,
            team.device,
            call.autocast,
            self._dice,
            occasion=(self.steps, team.replica, call.training),
        )
        kinds = [
            [(rows, form, call.training) for rows in own] for form, own in zip(intents.forms(), sizes, strict=True)
        ]
        if call.training and not self._balancer.sizes and min(self._options.limits) != UNLIMITED:
            # The first plan may have to rest on a rehearsal's times, and the very first pays for start-up.
            self._rehearsals.of(job, kinds)
            self._rehearsals.forget()
        rehearsed = self._rehearsals.of(job, kinds)
        if not call.training:
            return _loss_in(self._run(call.name, job, rehearsed[team.replica])[0])

        demand = Demand(_sizes_in(rehearsed), intents.weight_bytes(), max(map(len, sizes)), trainable)
        self._balance(demand, intents, rehearsed[0][0])
        try:
            reports, activation_bytes = self._run(call.name, job, rehearsed[team.replica])
            self._update(activation_bytes)
        finally:
            self._holdings.drop_gradients()
        self._note(demand.sizes, reports)
        return _loss_in(reports)

    def _intent(self, call: Call) -> Intent:
        team, layers = self._team, self._holdings.layers.values()
        for layer in () if call.training else layers:
            layer.eval()
        return Intent.of(
            self._holdings,
            call.inputs if team.is_first else None,
            call.targets if team.is_last else None,
            call.autocast,
            self._swapper.bandwidth() if self._may_swap else 0,
        )

    def _take_first_replicas_buffers(self) -> None:
        layers = self._holdings.layers.values()
        own = [(layer_state.buffers_of(layer), layer_state.notes_of(layer)) for layer in layers]
        for layer, (buffers, notes) in zip(layers, self._team.from_first_replica(own), strict=True):
            layer_state.set_tensors(layer, buffers)
            layer_state.set_notes(layer, notes)

    def _balance(self, demand: Demand, intents: Intents, rough: Sequence[Rehearsed]) -> None:
        balancer = self._balancer
        balancer.swap_bandwidths = intents.swap_bandwidths()
        chosen = balancer.choose(demand, [each.seconds for each in rough], [each.has_backward for each in rough])
        if chosen == self.plan:
            return
        try:
            move = self._move_to(chosen)
        except (FailedError, RefusedError) as error:
            balancer.note_failure()
            self._log("warn", f"the pipeline keeps its plan, because {error}")
        else:
            move.settle()
            self._log("info", f"the pipeline's plan from step {self.steps}:\n{chosen}")

    def _move_to(self, plan: Plan) -> Move:
        move = Move(self._team, self._holdings, self.plan, plan)
        move.carry_out(self._limit)
        self._balancer.adopt(plan)
        return move

    def _run(self, name: str, job: Job, rehearsed: Sequence[Sequence[Rehearsed]]) -> tuple[list[list[_Report]], int]:
        """Gives all ranks' reports, and the most bytes of activations here. A failure leaves the buffers unchanged."""
        team, plan = self._team, self.plan
        cuts = [Cut([each[stage.layers.start].input for each in rehearsed], job.training) for stage in plan.stages[1:]]
        with self._prepared(name, job, rehearsed[0]) as (passes, sums):
            with self._swapper.step(self._room_for_swaps() if job.training else 0, passes.ledger):
                body = self._runner.run(passes, cuts)
            sums.finish()

            def report() -> _Report:
                if body.failure:
                    raise body.failure
                return _Report(sum(map(float, body.losses)), passes.measured())

            return team.agree(name, report), passes.ledger.peak

    @contextlib.contextmanager
    def _prepared(
        self, name: str, job: Job, rehearsed: Sequence[Rehearsed]
    ) -> Iterator[tuple[Passes, gradients.ReplicaSums]]:
        team, layers = self._team, self._holdings.layers
        snapshots: list[layer_state.Snapshot] = []
        made: list[tuple[Passes, gradients.ReplicaSums]] = []
        with contextlib.ExitStack() as stack:

            def prepare() -> None:
                self._holdings.drop_gradients()
                snapshots.extend(map(layer_state.Snapshot, layers.values()))
                sums = stack.enter_context(
                    contextlib.closing(gradients.ReplicaSums(team, layers if job.training else {}))
                )
                stage, in_flight = self.plan.stages[team.stage], team.stages - team.stage
                changing = {index: rehearsed[index].changing for index in layers}
                made.append((Passes(job, layers, stage, changing, in_flight, self._swapper, sums.start_down_to), sums))

            try:
                team.agree(name, prepare)
                yield made[0]
            except (FailedError, RefusedError):
                for snapshot in snapshots:
                    snapshot.restore()
                raise

    def _room_for_swaps(self) -> int:
        """What the planner has counted, and whatever it has left of the limit."""
        stage = self.plan.stages[self._team.stage]
        sizes = [
            self._balancer.sizes[index].saved
            for index, mode in zip(stage.layers, stage.modes, strict=True)
            if mode == SWAP
        ]
        spare = 0 if self._limit == UNLIMITED else self._limit - (stage.memory or 0)
        return max(sizes, default=0) + max(spare, 0)

    def _update(self, activation_bytes: int) -> None:
        team, holdings, owners = self._team, self._holdings, owners_in(self.plan)
        gradients.add_tied(team, holdings, owners)
        if self._options.max_grad_norm is not None:
            gradients.clip(team, holdings, owners, self._options.max_grad_norm)

        def update() -> None:
            self._dice.set_for("update", self.steps)  # an optimizer that draws must keep the replicas equal
            holdings.optimizer.step()

        team.agree("the optimizer's step", update)
        self.steps += 1
        self.peak_memory = holdings.bytes_held() + activation_bytes
        if self.peak_memory > self._limit and not self._has_warned_of_memory:
            self._has_warned_of_memory = True
            _settings.log("warn", f"stage {team.stage} held {self.peak_memory} bytes, over its limit of {self._limit}")

    def _note(self, sizes: Sizes, reports: Sequence[Sequence[_Report]]) -> None:
        """The slowest replica sets the pace."""
        rows = [[layer for report in row for layer in report.measured] for row in reports]
        worst = [Measured(*map(max, zip(*same, strict=True))) for same in zip(*rows, strict=True)]
        seen = tuple(size._replace(saved=max(size.saved, each.saved)) for size, each in zip(sizes, worst, strict=True))
        self._balancer.note_step([(each.forward, each.backward) for each in worst], seen)

    def _log(self, level: str, message: str) -> None:
        if self._team.leads:
            _settings.log(level, message)


def _sizes_in(rehearsed: Sequence[Sequence[Sequence[Rehearsed]]]) -> Sizes:
    kinds = {id(layers): layers for replica in rehearsed for layers in replica}.values()
    # The first stage gets its inputs from the script.
    return largest(
        [
            tuple(Size(each.saved, each.replay, each.boundary * bool(index)) for index, each in enumerate(layers))
            for layers in kinds
        ]
    )


def _loss_in(reports: Sequence[Sequence[_Report]]) -> float:
    return sum(row[-1].loss for row in reports)
