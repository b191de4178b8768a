"""Finds each contender's best settings per size, and then times the contenders in turn."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.parsers import Timing
from bench.results import Series

# Settings this close to the best at a size, up to this many, get a second trial, since one alone is noisy.
CLOSE, FINALISTS = 1.2, 2

Item = TypeVar("Item")


@dataclass(frozen=True)
class Variant:
    """A contender at one choice of settings, and the sizes at which that is worth a trial."""

    label: str
    run: Callable[[Sequence[int], bool], dict[int, Timing]]  # takes the sizes, and whether a rough time will do
    least: int = 0
    most: int = sys.maxsize


Contenders = Mapping[str, Sequence[Variant]]
Choice = dict[int, str]  # the label for each size


def in_turn(items: Sequence[Item], rounds: int) -> Iterator[Item]:
    """Every item once per round. Each round starts one further on, so that none always follows a pause."""
    for index in range(rounds):
        first = index % len(items)
        yield from [*items[first:], *items[:first]]


def run_variants(
    variants: Sequence[Variant], wanted: Mapping[int, Sequence[str]], rough: bool
) -> Iterator[tuple[int, str, Timing]]:
    """Starts each variant once, for all the sizes that want its label."""
    for variant in variants:
        if sizes := [size for size, labels in wanted.items() if variant.label in labels]:
            for size, timing in variant.run(sizes, rough).items():
                yield size, variant.label, timing


def choose(variants: Sequence[Variant], sizes: Sequence[int]) -> Choice:
    left = {size: [one.label for one in variants if one.least <= size <= one.most] for size in sizes}
    best: dict[tuple[int, str], float] = {}
    for _ in range(2):
        contested = {size: labels for size, labels in left.items() if len(labels) > 1}
        for size, label, timing in run_variants(variants, contested, rough=True):
            best[size, label] = min(timing.us, best.get((size, label), timing.us))
        for size, labels in contested.items():
            ranking = sorted((best[size, label], label) for label in labels)
            left[size] = [label for us, label in ranking[:FINALISTS] if us <= CLOSE * ranking[0][0]]
    return {size: labels[0] for size, labels in left.items()}


def choose_all(contenders: Contenders, sizes: Sequence[int], record: Path, reuse: bool) -> dict[str, Choice]:
    """Keeps the choices in `record`. With `reuse`, only what it lacks is tried."""
    known: dict[str, dict[str, str]] = json.loads(record.read_text()) if record.exists() else {}
    choices = {}
    for name, variants in contenders.items():
        labels = {one.label for one in variants}
        earlier = known.setdefault(name, {})
        open_sizes = [size for size in sizes if not reuse or earlier.get(str(size)) not in labels]
        earlier.update({str(size): label for size, label in choose(variants, open_sizes).items()})
        choices[name] = {size: earlier[str(size)] for size in sizes}
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(known, indent=1) + "\n")
    return choices


def race(contenders: Contenders, choices: Mapping[str, Choice], rounds: int) -> list[Series]:
    """Times in microseconds. A series' note holds its settings and every algorithm seen."""
    timings: dict[tuple[str, int], list[Timing]] = {(name, size): [] for name in contenders for size in choices[name]}
    for name in in_turn(list(contenders), rounds):
        wanted = {size: [label] for size, label in choices[name].items()}
        for size, _, timing in run_variants(contenders[name], wanted, rough=False):
            timings[name, size].append(timing)
    series = []
    for (name, size), found in timings.items():
        notes = [*sorted({one.algorithm for one in found}), choices[name][size]]
        series.append(Series(name, size, [one.us for one in found], ", ".join(filter(None, notes))))
    return series
