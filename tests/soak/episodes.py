"""The faults of a soak, as a pure function of its seed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from layout import HOSTS, NICS, RANKS
from strangers import MANNERS

from bench.cuts.__main__ import dealt
from bench.cuts.networks import Hosts

# A fault may end before, while or after the ranks give a rail up, which takes them about a second.
LENGTHS = (0.2, 1, 2, 3)
VISITS = 8


@dataclass(frozen=True)
class Span:
    """In seconds from the start of its episode."""

    start: float
    end: float


@dataclass(frozen=True)
class Flap:
    span: Span
    host: int
    nic: int
    kind: str


@dataclass(frozen=True)
class Stop:
    span: Span
    rank: int


@dataclass(frozen=True)
class Visit:
    start: float
    manner: str
    seed: int  # of the door, and of what is said


@dataclass(frozen=True)
class Episode:
    """Faults that may overlap. All have ended before the next episode."""

    flaps: list[Flap]
    stops: list[Stop]
    visits: list[Visit]

    def __str__(self) -> str:
        faults = [(f"{one.kind} on host{one.host}-eth{one.nic}", one.span) for one in self.flaps]
        faults += [(f"rank {one.rank} stopped", one.span) for one in self.stops]
        return "; ".join(f"{what} from {span.start:.1f} to {span.end:.1f} s" for what, span in faults)


def episodes(seed: int) -> Iterator[Episode]:
    chance = random.Random(seed)
    kinds, manners, lengths = (dealt(items, chance) for items in (Hosts.kinds, MANNERS, LENGTHS))
    outages, stop_counts = dealt([True, False, False, False], chance), dealt([0, 0, 1, 2], chance)

    def span() -> Span:
        start = chance.uniform(0, 0.5)
        return Span(start, start + next(lengths) * chance.uniform(0.7, 1.3))

    while True:
        host, nic = chance.randrange(HOSTS), chance.randrange(NICS)
        flaps = [Flap(span(), host, nic, next(kinds))]
        if next(outages):
            flaps.append(Flap(span(), host, (nic + 1) % NICS, "far end down"))
        stops = [Stop(span(), rank) for rank in chance.sample(range(RANKS), next(stop_counts))]
        visits = [Visit(chance.uniform(0, 1.5), next(manners), chance.getrandbits(32)) for _ in range(VISITS)]
        yield Episode(flaps, stops, visits)
