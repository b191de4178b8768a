"""Decides the plan of each step. It does no communication: every rank gives it the same figures, and so gets the same
plans."""

import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sennit._pipeline import planner
from sennit._pipeline.costs import Costs, Times
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.plan import Plan, owners_in

_SHORTEST_WINDOW, _LONGEST_WINDOW = 3, 48  # steps between reviews
_DRIFT = 0.03  # of a stage's share of the time, below which a review does not plan
_LEAST_GAIN = 0.02  # of a step
_LEAST_HORIZON = 20  # steps
_SIZES_REMEMBERED = 50  # steps
_ROUND_TRIPS_PER_MOVE = 10
_FIRST_PAUSE = 10  # steps without a change of plan after a failed move; it doubles with each


class Size(NamedTuple):
    """Of one layer's activations for one microbatch, as planner.Layer has them."""

    saved: int
    input: int
    boundary: int


Sizes = tuple[Size, ...]


@dataclass(frozen=True)
class Demand:
    """What the coming step needs."""

    sizes: Sizes
    weights: tuple[int, ...]
    microbatches: int
    frozen: Hashable  # changes when any parameter is frozen or unfrozen


@dataclass(frozen=True)
class Cluster:
    limits: Sequence[int]
    link_bandwidth: float
    round_trip: float
    build_seconds: Sequence[float]  # of each layer


def largest(all_sizes: Sequence[Sizes]) -> Sizes:
    return tuple(Size(*map(max, zip(*same, strict=True))) for same in zip(*all_sizes, strict=True))


class Balancer:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self.plan, self._cluster = plan, cluster
        self.pinned = False
        self.swap_bandwidths = [0.0] * len(plan.stages)
        self.sizes: Sizes = ()  # what the plan makes room for
        self._costs = Costs(len(plan.stages))
        self._demand: Demand | None = None
        self._recent_sizes: dict[Sizes, int] = {}  # with the step at which each was last seen
        self._steps = self._changed_at = self._paused_until = 0
        self._pause = _FIRST_PAUSE
        self._window: list[Times] = []
        self._window_length = _SHORTEST_WINDOW
        self._settled_shares: Sequence[float] = []  # of the stages, when no better plan was last found

    def choose(self, demand: Demand, forwards: Sequence[float], have_backward: Sequence[bool]) -> Plan:
        """The plan for the coming step, of which `adopt` or `note_failure` must hear if it is new. `forwards` are rough
        times. Refuses if no plan fits."""
        if self._demand is None or demand.frozen != self._demand.frozen:
            self._costs.guess(forwards, have_backward)
            self._recent_sizes.clear()
            self._window, self._window_length = [], _SHORTEST_WINDOW
        self._recent_sizes = {
            sizes: at for sizes, at in self._recent_sizes.items() if self._steps - at < _SIZES_REMEMBERED
        }
        self._recent_sizes[demand.sizes] = self._steps
        try:
            return self._choose(replace(demand, sizes=largest(list(self._recent_sizes))))
        except RefusedError:
            del self._recent_sizes[demand.sizes]
            if not self._recent_sizes:
                raise
        chosen = self._choose(demand)  # no plan has room for all recent steps, but one may for this
        self._recent_sizes = {demand.sizes: self._steps}
        return chosen

    def adopt(self, plan: Plan) -> None:
        if plan != self.plan:
            self._window, self._settled_shares, self._changed_at = [], [], self._steps
        self.plan = plan

    def note_failure(self) -> None:
        self._paused_until = self._steps + self._pause
        self._pause *= 2

    def note_step(self, times: Times, sizes: Sizes) -> None:
        """`sizes` can exceed the demand's, where they depend on the data."""
        self._recent_sizes[sizes] = self._steps
        self._steps += 1
        self._window.append(times)

    def _choose(self, demand: Demand) -> Plan:
        if demand != self._demand:
            self._settled_shares = []
        self._demand, self.sizes = demand, demand.sizes
        window = self._close_window()
        problem = self._problem(demand, self._costs.times)
        self.plan = planner.assess(problem, self.plan)
        if self.pinned:
            self._require_fit()
        if self.pinned or self._steps < self._paused_until:
            return self.plan
        if self._overfull_stage() is not None:
            return planner.plan(problem)
        return self._review(demand, problem, window) if window else self.plan

    def _close_window(self) -> list[Times]:
        """Gives the times of its steps if it is full, and learns from them."""
        if len(self._window) < self._window_length:
            return []
        window, self._window = self._window, []
        median = statistics.median
        typical = [(median(f for f, _ in same), median(b for _, b in same)) for same in zip(*window, strict=True)]
        owners = owners_in(self.plan)
        self._costs.learn(typical, owners)
        return [self._costs.without_slowness(times, owners) for times in window]

    def _review(self, demand: Demand, problem: planner.Problem, window: Sequence[Times]) -> Plan:
        """Each change doubles the window, so that noise cannot keep layers on the move."""
        seconds = [stage.seconds or 0 for stage in self.plan.stages]
        shares = [each / (sum(seconds) or 1) for each in seconds]
        pairs = zip(shares, self._settled_shares, strict=False)
        if not self._settled_shares or any(abs(now - then) > _DRIFT * then for now, then in pairs):
            best = planner.plan(problem)
            if self._gain(problem, best) == 0:
                self._settled_shares = shares
            else:
                gain = min(self._gain(self._problem(demand, times), best) for times in window)
                # Costs are taken to last as long again as the plan has.
                if gain * max(_LEAST_HORIZON, self._steps - self._changed_at) > self._price(demand, best):
                    self._window_length = min(2 * self._window_length, _LONGEST_WINDOW)
                    return best
        self._window_length = max(self._window_length // 2, _SHORTEST_WINDOW)
        return self.plan

    def _gain(self, problem: planner.Problem, other: Plan) -> float:
        """In seconds for each step, or 0 if it is too small to trust."""
        now, then = (planner.assess(problem, plan).step_seconds or 0 for plan in (self.plan, other))
        return now - then if now - then > _LEAST_GAIN * now else 0

    def _price(self, demand: Demand, other: Plan) -> float:
        """The seconds that changing to it takes."""
        cluster = self._cluster
        pairs = enumerate(zip(owners_in(self.plan), owners_in(other), strict=True))
        moved = [index for index, (old, new) in pairs if old != new]
        each = [demand.weights[index] / cluster.link_bandwidth + cluster.build_seconds[index] for index in moved]
        return sum(each) + _ROUND_TRIPS_PER_MOVE * cluster.round_trip if moved else 0

    def _problem(self, demand: Demand, times: Times) -> planner.Problem:
        layers = [
            planner.Layer(*passes, size.saved, size.input, weights, size.boundary)
            for passes, size, weights in zip(times, demand.sizes, demand.weights, strict=True)
        ]
        devices = list(map(planner.Device, self._cluster.limits, self._costs.slowness, self.swap_bandwidths))
        return planner.Problem(layers, devices, demand.microbatches, self._cluster.link_bandwidth)

    def _overfull_stage(self) -> int | None:
        pairs = enumerate(zip(self.plan.stages, self._cluster.limits, strict=True))
        return next((number for number, (stage, limit) in pairs if (stage.memory or 0) > limit), None)

    def _require_fit(self) -> None:
        if (number := self._overfull_stage()) is not None:
            raise RefusedError(
                f"the pinned plan needs {self.plan.stages[number].memory} bytes on stage {number}, whose limit is "
                f"{self._cluster.limits[number]}; raise the limit, or call pin(None)"
            )
