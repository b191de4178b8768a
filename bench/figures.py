"""The statistics: figures made from medians, with their spread over the rounds, and the targets they are held to."""

import math
import operator
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.results import Series

# A value for each series' name and size: the medians, or one round's samples.
Values = Mapping[tuple[str, int], float]
Ratio = Callable[[Values, int], float]


@dataclass(frozen=True)
class Figure:
    value: float
    low: float
    high: float


def figure(series: Sequence[Series], formula: Callable[[Values], float]) -> Figure:
    """The formula on the medians, and its least and greatest value on a round that all the series ran."""
    rounds = range(min(len(one.samples) for one in series))
    each = [formula({(one.name, one.size): one.samples[index] for one in series}) for index in rounds]
    medians = {(one.name, one.size): statistics.median(one.samples) for one in series}
    return Figure(formula(medians), min(each), max(each))


def speed_up(name: str, *others: str) -> Ratio:
    """From times: how many times faster `name` is than the fastest of the others."""
    return lambda times, size: min(times[other, size] for other in others) / times[name, size]


def sizes_of(series: Sequence[Series], least: int = 0) -> list[int]:
    return sorted({one.size for one in series if one.size >= least})


def at_size(series: Sequence[Series], ratio: Ratio, size: int) -> Figure:
    return figure(series, lambda values: ratio(values, size))


def geometric_mean(series: Sequence[Series], ratio: Ratio, least: int = 0) -> Figure | None:
    """Over the sizes from `least` up; None if there are none."""
    sizes = sizes_of(series, least)
    if not sizes:
        return None
    return figure(series, lambda values: statistics.geometric_mean(ratio(values, size) for size in sizes))


def worst_size(series: Sequence[Series], ratio: Ratio, least: int = 0) -> int | None:
    return min(sizes_of(series, least), key=lambda size: at_size(series, ratio, size).value, default=None)


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so the answer is one of the samples."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


@dataclass(frozen=True)
class Verdict:
    what: str
    figure: Figure | None  # None: the run left out the sizes that it needs
    relation: str
    target: float
    unit: str = "x"
    fault: str = ""  # misses the target whatever the figure

    @property
    def word(self) -> str:
        if self.figure is None:
            return "not measured"
        if self.fault:
            return f"MISSED: {self.fault}"
        holds = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}[self.relation]
        return "met" if holds(self.figure.value, self.target) else "MISSED"
