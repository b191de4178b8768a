"""What a case is, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import race
from bench.figures import Ratio, Verdict, at_size, worst_size
from bench.launch import Launcher, Variables
from bench.results import Series
from bench.sizes import name_size


@dataclass(frozen=True)
class Run:
    """One case's run, as the command line asks for it."""

    case: str
    build: Path
    launcher: Launcher
    rounds: int
    sizes: Sequence[int]
    reuse_settings: bool
    settings: Variables  # for sennit alone

    def program(self, name: str) -> str:
        return str(self.build / "bench" / name)

    @property
    def plugin(self) -> Variables:
        return {"NCCL_NET_PLUGIN": str(self.build / "lib/libnccl-net-sennit.so"), **self.settings}

    def race(self, contenders: race.Contenders, sizes: Sequence[int]) -> list[Series]:
        record = self.build / "bench/settings" / f"{self.case}.json"
        return race.race(contenders, race.choose_all(contenders, sizes, record, self.reuse_settings), self.rounds)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    unit: str  # of its series
    measure: Callable[[Run], list[Series]]
    judge: Callable[[Sequence[Series]], list[Verdict]]
    ratios: Mapping[str, Ratio] = field(default_factory=dict)  # shown for each size
    sweeps: bool = False  # runs the sizes of --sizes
    describe: Callable[[Sequence[Series]], str] | None = None  # in place of the report's table by size


Cases = Mapping[str, Case]  # by name, in the order of the report


def never_below(target: float, what: str, series: Sequence[Series], ratio: Ratio, least: int = 0) -> Verdict:
    size = worst_size(series, ratio, least)
    if size is None:
        return Verdict(f"{what}, worst size", None, ">=", target)
    return Verdict(f"{what}, worst size ({name_size(size)})", at_size(series, ratio, size), ">=", target)
