"""When the plan changes, on made-up times and without PyTorch."""

import random
import subprocess
import sys

import pytest

from sennit._pipeline.balancer import Balancer, Cluster, Demand, Size
from sennit._pipeline.plan import even_plan, owners_in
from sennit._pipeline.planner import UNLIMITED

MICROBATCHES = 16


class World:
    def __init__(self, forwards, stages, move_seconds=0.0, limit=UNLIMITED, noise=0.0):
        self.forwards, self.slowness, self.saved = list(forwards), [1] * stages, 100
        cluster = Cluster([limit] * stages, 1e12, 0, [move_seconds] * len(forwards))
        self.balancer = Balancer(even_plan(len(forwards), stages), cluster)
        self.changes, self._steps = [], 0
        self._noise, self._dice = noise, random.Random(0)

    def run(self, steps):
        """Gives the layers on each stage."""
        count = len(self.forwards)
        for _ in range(steps):
            demand = Demand((Size(self.saved, 10, 0),) * count, (0,) * count, MICROBATCHES, None)
            plan = self.balancer.choose(demand, [1] * count, [True] * count)
            if plan != self.balancer.plan:
                self.changes.append(self._steps)
                self.balancer.adopt(plan)
            pace = [each * (1 + self._noise * self._dice.uniform(-1, 1)) for each in self.slowness]
            times = [each * pace[owner] for each, owner in zip(self.forwards, owners_in(plan), strict=True)]
            self.balancer.note_step([(each, 2 * each) for each in times], demand.sizes)
            self._steps += 1
        return [len(stage.layers) for stage in self.balancer.plan.stages]

    def modes(self):
        return {mode for stage in self.balancer.plan.stages for mode in stage.modes}


def test_a_balanced_pipeline_stays_in_spite_of_noise():
    world = World([1] * 32, 4, noise=0.08)
    assert world.run(300) == [8] * 4
    assert world.changes == []


def test_one_slow_step_moves_nothing():
    world = World([1] * 16, 4)
    for _ in range(10):
        world.slowness[2] = 10
        world.run(1)
        world.slowness[2] = 1
        world.run(6)
    assert world.changes == []


def test_a_dear_move_waits_until_it_would_repay():
    cheap, dear, never = (World([1, 1, 1, 3], 2, move_seconds=seconds) for seconds in (1, 5000, 1e8))
    assert [world.run(200) for world in (cheap, dear, never)] == [[3, 1], [3, 1], [2, 2]]
    gain = 45  # seconds in each step: from 6 + 16 * 12 to 17 * 9
    assert cheap.changes == [3]
    assert dear.changes == [pytest.approx(5000 / gain, abs=3)]


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("from_step", [0, 10])
def test_a_slow_host_is_relieved_for_good_and_gets_its_share_back(stage, from_step):
    world = World([1] * 20, 4)
    world.run(from_step)
    world.slowness[stage] = 3
    assert world.run(40)[stage] == 2
    settled = len(world.changes)
    world.run(100)
    assert len(world.changes) == settled <= 3
    world.slowness[stage] = 1
    assert world.run(40) == [5] * 4


def test_room_for_long_sequences_is_kept_for_a_while():
    world = World([1] * 8, 2, limit=1000)
    world.run(5)
    assert world.modes() == {"keep"}
    world.saved = 400
    world.run(1)
    assert "recompute" in world.modes()
    world.saved = 100
    world.run(40)
    assert "recompute" in world.modes()
    assert world.run(20) == [4, 4]
    assert world.modes() == {"keep"}


def test_a_refused_step_is_forgotten():
    world = World([1] * 8, 2, limit=1000)
    world.run(5)
    world.saved = 2000
    with pytest.raises(ValueError, match=r"would do is \d+ bytes"):
        world.run(1)
    world.saved = 100
    world.run(10)
    assert world.changes == []


def test_importing_the_package_leaves_pytorch_alone():
    script = "import sennit, sys; assert 'torch' not in sys.modules and not hasattr(sennit, 'pipelines')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
