"""Memory limits, and moves that the pipeline makes by itself. Layers advance a made-up clock. For three ranks."""

import contextlib
import itertools
import random
import re
import threading
import weakref

import pytest
import ranks
import torch
import torch.distributed as dist
from scenes import logged, raises
from torch import nn
from twins import WIDTH, Twins, batch, block, pipeline, plain, uniform_plan

from sennit._pipeline import stopwatch, stores


class Clock:
    now, slowness = 0.0, 1


def tick(seconds):
    Clock.now += Clock.slowness * seconds


class Timed(nn.Linear):
    def __init__(self, seconds=1):
        super().__init__(WIDTH, WIDTH)
        self.seconds = seconds

    def forward(self, x):
        tick(self.seconds)
        output = super().forward(x).tanh().sin().cos()
        if output.requires_grad:
            output.register_hook(lambda _: tick(2 * self.seconds))
        return output


@contextlib.contextmanager
def made_up_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stopwatch.Stopwatch, "now", lambda _: Clock.now)
        patch.setattr(Clock, "slowness", 1)
        yield


def timed(seconds):
    return nn.Sequential(*map(Timed, seconds))


def sizes_after(twins, steps, *shape):
    for _ in range(steps):
        twins.step(*batch(16, *shape))
    return [len(stage.layers) for stage in twins.pipe.plan.stages]


def least_limit(make_pipeline, *shape):
    with raises(ValueError, "no plan fits a memory limit of 1 bytes") as caught:
        make_pipeline(1).step(*batch(16, *shape))
    return int(re.search(r"would do is (\d+) bytes", str(caught.value))[1])


def it_follows_uneven_layers_freezing_and_a_slow_host(folder):
    with made_up_time():
        twins = Twins(timed([1] * 8 + [4]), microbatches=8)
        assert sizes_after(twins, 1) == [3, 3, 3]
        assert sizes_after(twins, 4) == [4, 4, 1]
        assert "stage 2: layers 8-8 (12000." in str(twins.pipe.plan), str(twins.pipe.plan)
        twins.check()

        twins = Twins(timed([1] * 12), microbatches=8)
        assert sizes_after(twins, 4) == [4, 4, 4]
        for model in (twins.model, twins.twin):
            model[:6].requires_grad_(False)
        assert sizes_after(twins, 4)[0] >= 6
        for model in (twins.model, twins.twin):
            model.requires_grad_(True)
        assert sizes_after(twins, 4) == [4, 4, 4]
        Clock.slowness = 2.5 if dist.get_rank() == 1 else 1
        assert sizes_after(twins, 10) == [5, 2, 5]
        twins.check()


def a_failed_move_is_logged_and_tried_again(folder):
    broken = []

    def build():
        assert not broken, "out of memory"
        return Timed()

    with made_up_time(), logged() as lines:
        twins = Twins(timed([1] * 8 + [4]), [build] * 8 + [lambda: Timed(4)], microbatches=8)
        broken.append(True)
        assert sizes_after(twins, 6) == [3, 3, 3]
        assert [("keeps its plan" in line, "out of memory" in line) for line in lines] == [(True, True)] * (
            not dist.get_rank()
        )
        broken.clear()
        assert sizes_after(twins, 14) == [4, 4, 1]
        twins.check()


def the_least_limit_is_enough_and_is_kept(folder):
    with made_up_time(), logged() as lines:
        for bandwidth in (None, 0):
            least = least_limit(
                lambda limit, own=bandwidth: pipeline(timed([1] * 12), memory_limit=limit, swap_bandwidth=own), 50
            )
            with raises(ValueError, f"would do is {least} bytes"):
                pipeline(timed([1] * 12), memory_limit=least - 1, swap_bandwidth=bandwidth).step(*batch(16, 50))
            twins = Twins(timed([1] * 12), memory_limit=least, swap_bandwidth=bandwidth)
            for _ in range(5):
                twins.step(*batch(16, 50))
                assert 0 < twins.pipe.peak_memory <= least == max(stage.memory for stage in twins.pipe.plan.stages)
            modes = {mode for stage in twins.pipe.plan.stages for mode in stage.modes}
            assert ("swap" if bandwidth is None else "recompute") in modes and (
                bandwidth is None or "swap" not in modes
            )
            twins.check()
        assert not lines, lines


def random_models_keep_to_random_limits(folder):
    dice = random.Random(0)
    for _ in range(20 if ranks.FULL else 3):
        widths = [WIDTH, *(dice.randint(1, 40) for _ in range(dice.randint(2, 9))), WIDTH]
        endings = [dice.choice([nn.Tanh, nn.GELU, nn.Identity, lambda: nn.BatchNorm1d(30)]) for _ in widths[1:]]

        def model(widths=widths, endings=endings):
            pairs = zip(itertools.pairwise(widths), endings, strict=True)
            return nn.Sequential(*(nn.Sequential(nn.Linear(*sides), ending()) for sides, ending in pairs))

        options = {"microbatches": dice.randint(1, 7), "swap_bandwidth": dice.choice([0, None])}
        least = least_limit(lambda limit, own=options: pipeline(model(), memory_limit=limit, **own), 30)
        limit = int(least * dice.choice([1, 1.1, 1.4]))
        pipe = pipeline(model(), memory_limit=limit, **options)
        for rows in (16, 16, 9, 16, 16):
            pipe.step(*batch(rows, 30))
            assert pipe.peak_memory <= limit, (pipe.peak_memory, limit, str(pipe.plan))


def longer_sequences_change_the_plan_before_they_run(folder):
    with made_up_time():
        limit = least_limit(lambda limit: pipeline(timed([1] * 9), memory_limit=limit), 60)
        twins = Twins(timed([1] * 9), memory_limit=limit)
        sizes_after(twins, 2, 5)
        assert {mode for stage in twins.pipe.plan.stages for mode in stage.modes} == {"keep"}
        for length in (60, 5, 60):
            twins.step(*batch(16, length))
            assert twins.pipe.peak_memory <= limit
        with raises(ValueError, "no plan fits"):
            twins.pipe.step(*batch(16, 61))
        twins.pipe.pin(uniform_plan(twins.pipe, "keep"))
        with raises(ValueError, "the pinned plan needs"):
            twins.pipe.step(*batch(16, 60))
        twins.pipe.pin(None)
        twins.step(*batch(16, 60))
        twins.check()


def memory_is_really_freed(folder):
    """Watches the storages themselves, where `peak_memory` trusts the pipeline's own count."""
    alive, most = weakref.WeakSet(), {}

    class Watched(nn.Linear):
        def forward(self, x):
            hidden = super().forward(x).tanh()
            alive.add(hidden.untyped_storage())
            most[mode] = max(most.get(mode, 0), len(alive))
            return hidden + 1

    pipe = pipeline(nn.Sequential(*(Watched(WIDTH, WIDTH) for _ in range(12))), lambda output, _: output.mean())
    peaks = {}
    for mode in ("keep", "recompute", "swap"):
        pipe.pin(uniform_plan(pipe, mode))
        pipe.step(*batch(16, 100))
        peaks[mode] = pipe.peak_memory
        assert not alive
    assert most["keep"] == 4 * (3 - dist.get_rank()) and most["recompute"] == 1 and most["swap"] <= 2, most
    assert peaks["keep"] > max(peaks["recompute"], peaks["swap"]), peaks


def swapped_tensors_are_fetched_ahead_of_need(folder):
    """Each layer's backward waits until the layer before it has been fetched. Fetching on demand would never end."""
    fetched, ended = threading.Semaphore(0), []

    def wait_for_the_next(index):
        ended.append(index)
        assert index % 3 == 0 or fetched.acquire(timeout=30), "nothing was fetched ahead"

    def get(store, ticket, get=stores.FileStore.get):
        if next(fetches) % 3:  # all but each microbatch's first
            fetched.release()
        return get(store, ticket)

    pipe = pipeline(model := plain(9))
    pipe.pin(uniform_plan(pipe, "swap"))
    pipe.step(*batch())
    fetches = iter(range(12))
    for index, layer in enumerate(model):
        layer[0].weight.register_hook(lambda _, index=index: wait_for_the_next(index))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stores.FileStore, "get", get)
        pipe.step(*batch())
    assert ended == list(reversed(pipe.layers)) * 4


def no_rank_builds_or_holds_the_whole_model(folder):
    built, alive = set(), weakref.WeakSet()

    def build(index):
        built.add(index)
        alive.add(layer := block())
        return layer

    pipe = pipeline([lambda index=index: build(index) for index in range(9)])
    pipe.step(*batch())
    assert built == set(pipe.layers) and len(alive) == 3
    pipe.pin([["keep"], ["keep"] * 2, ["keep"] * 6])
    pipe.step(*batch())
    assert len(alive) == len(pipe.layers)
    assert len(pipe.optimizer.state) == 2 * len(pipe.layers)


def large_layers_start_spread_out(folder):
    layers = [lambda: nn.Linear(WIDTH, 100), lambda: nn.Linear(100, WIDTH), *[block] * 4]
    pipe = pipeline(layers, memory_limit=torch.get_default_dtype().itemsize * 1000)
    assert [len(stage.layers) for stage in pipe.plan.stages] == [1, 1, 4]
