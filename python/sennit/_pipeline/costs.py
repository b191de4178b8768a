"""Tells slow layers from slow hosts. A measured time is a layer's cost times its stage's slowness."""

import statistics
from collections.abc import Sequence

Times = Sequence[tuple[float, float]]  # each layer's forward and backward

_NOISE = 1.1  # a smaller ratio is put down to the layers
_LEAST_SHARE = 0.05  # of their stage's time, for moved layers to say anything of their hosts


class Costs:
    """Only forward times are compared, since freezing a layer leaves them alone."""

    def __init__(self, stages: int) -> None:
        self.slowness = [1.0] * stages
        self.times: Times = []  # on the fastest stage
        self._seen_on: Sequence[int] = []  # empty while the times are guesses

    def guess(self, forwards: Sequence[float], have_backward: Sequence[bool]) -> None:
        """For use until the next measurement. Forward times that are known stay."""
        forwards = [forward for forward, _ in self.times] or forwards
        self.times = [(each, 2 * each * has) for each, has in zip(forwards, have_backward, strict=True)]

    def learn(self, measured: Times, owners: Sequence[int]) -> None:
        if self._seen_on:
            forwards = [forward for forward, _ in measured]
            self._learn_from_staying(forwards, owners)
            self._learn_from_moving(forwards, owners)
            fastest = min(self.slowness)
            self.slowness = [each / fastest for each in self.slowness]
        self.times, self._seen_on = self.without_slowness(measured, owners), owners

    def without_slowness(self, measured: Times, owners: Sequence[int]) -> Times:
        pairs = zip(measured, (self.slowness[owner] for owner in owners), strict=True)
        return [(forward / slowness, backward / slowness) for (forward, backward), slowness in pairs]

    def _learn_from_staying(self, forwards: Sequence[float], owners: Sequence[int]) -> None:
        """If most of a stage's layers have changed alike, its host has."""
        for stage, slowness in enumerate(self.slowness):
            stayed = self._on_route(stage, stage, forwards, owners)
            total = sum(self.times[index][0] for index in stayed)
            notable = [index for index in stayed if self.times[index][0] >= total / (2 * len(stayed))]
            if notable:
                ratio = statistics.median(forwards[index] / (self.times[index][0] * slowness) for index in notable)
                self.slowness[stage] *= _beyond_noise(ratio)

    def _learn_from_moving(self, forwards: Sequence[float], owners: Sequence[int]) -> None:
        """A layer that has run on two hosts compares them. What is known of the hosts on either side stays."""
        scale = [1.0] * len(self.slowness)  # by how much this has raised each stage's slowness
        for giver, taker in sorted(
            {route for route in zip(self._seen_on, owners, strict=True) if route[0] != route[1]}
        ):
            moved = self._on_route(giver, taker, forwards, owners)
            taken = sum(forwards[index] for index in moved)
            if taken <= _LEAST_SHARE * sum(
                each for each, owner in zip(forwards, owners, strict=True) if owner == taker
            ):
                continue
            expected = sum(self.times[index][0] for index in moved) / scale[giver] * self.slowness[taker]
            ratio = _beyond_noise(taken / expected)
            for stage in range(max(giver, taker), len(scale)):
                factor = ratio if taker > giver else 1 / ratio
                self.slowness[stage] *= factor
                scale[stage] *= factor

    def _on_route(self, giver: int, taker: int, forwards: Sequence[float], owners: Sequence[int]) -> list[int]:
        routes = enumerate(zip(self._seen_on, owners, strict=True))
        return [
            index for index, route in routes if route == (giver, taker) and forwards[index] and self.times[index][0]
        ]


def _beyond_noise(ratio: float) -> float:
    return 1.0 if 1 / _NOISE < ratio < _NOISE else ratio
