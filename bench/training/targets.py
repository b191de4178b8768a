"""The limits of a step's time, and the targets that a case's series are held to. Times are in milliseconds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.figures import Figure, Verdict, figure
from bench.results import Series
from bench.training.contenders import BEST_BUCKET, DDP, FULL, IN_ORDER

FORWARD, BACKWARD, UPDATE, COMMUNICATION = "F, forward", "B, backward", "U, update", "C, communication"
FIRST = "C1, the first layer's share of C"
PARTS = (FORWARD, BACKWARD, UPDATE, COMMUNICATION, FIRST)

Named = Mapping[str, float]


def peak_of(name: str) -> str:
    return f"{name}: peak MiB"


BASELINE = "MiB after imports"


@dataclass(frozen=True)
class Formula:
    needs: tuple[str, ...]
    value: Callable[[Named], float]

    def over(self, other: "Formula") -> "Formula":
        return Formula(self.needs + other.needs, lambda named: self.value(named) / other.value(named))

    def of(self, series: Sequence[Series]) -> Figure | None:
        """None if the run left out a contender that it needs."""
        used = [one for one in series if one.name in self.needs]
        if {one.name for one in used} != set(self.needs):
            return None
        return figure(used, lambda values: self.value({name: value for (name, _), value in values.items()}))


def just(name: str) -> Formula:
    return Formula((name,), lambda named: named[name])


def above_baseline(name: str) -> Formula:
    return Formula((peak_of(name), BASELINE), lambda named: named[peak_of(name)] - named[BASELINE])


COMPUTE = Formula(PARTS, lambda ms: ms[FORWARD] + ms[BACKWARD] + ms[UPDATE])
LIMIT = Formula(PARTS, lambda ms: max(COMPUTE.value(ms), ms[COMMUNICATION]))
# The first layer's gradients exist only when backward ends, and forward cannot start without them.
LIMIT_WITH_FIRST = Formula(PARTS, lambda ms: max(LIMIT.value(ms), ms[FORWARD] + ms[BACKWARD] + ms[FIRST]))
# The sweep leaves out the default size, since that is a contender already.
FASTEST_DDP = Formula((DDP.name, BEST_BUCKET.name), lambda ms: min(ms[DDP.name], ms[BEST_BUCKET.name]))


@dataclass(frozen=True)
class Target:
    what: str
    formula: Formula
    relation: str
    value: float

    def verdict(self, series: Sequence[Series]) -> Verdict:
        return Verdict(self.what, self.formula.of(series), self.relation, self.value)


def over_ddp(value: float) -> Target:
    return Target("speed over default DDP", just(DDP.name).over(just(FULL.name)), ">=", value)


def over_best_bucket(relation: str, value: float) -> Target:
    return Target("speed over DDP's best bucket size", FASTEST_DDP.over(just(FULL.name)), relation, value)


NEAR_LIMIT = Target("time, of max(compute, communication)", just(FULL.name).over(LIMIT), "<=", 1.1)
NEAR_EMBEDDING_LIMIT = Target("time, of the embedding's limit", just(FULL.name).over(LIMIT_WITH_FIRST), "<=", 1.1)
IN_ORDER_KEEPS_UP = Target("time in order, of that over sennit", just(IN_ORDER.name).over(just(FULL.name)), "<=", 1.1)
MEMORY = (
    Target("peak memory, of DDP's", just(peak_of(FULL.name)).over(just(peak_of(DDP.name))), "<=", 1.1),
    Target("the same above the imports", above_baseline(FULL.name).over(above_baseline(DDP.name)), "<=", 1.1),
)
