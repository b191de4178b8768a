"""On which links the layer has the engine keep few bytes in flight."""

import pytest

from sennit._overlap.link_probe import gains_from_pacing
from sennit._planner import Cost, Link


@pytest.mark.parametrize(
    ("mbits", "round_trip", "ranks", "preemptive", "paced"),
    [
        (500, 200e-6, 2, True, True),
        (10_000, 20e-6, 2, True, False),
        (500, 2e-3, 2, True, False),
        (500, 2e-3, 8, True, True),
        (500, 200e-6, 2, False, False),
    ],
)
def test_only_slow_links_that_the_least_windows_fill(mbits, round_trip, ranks, preemptive, paced):
    half = Cost(10e-6, 8 / (mbits * 1e6) * (ranks - 1) / ranks, round_trip / 2)
    assert gains_from_pacing(Link(half, half, None, preemptive), ranks) == paced
