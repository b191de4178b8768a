"""How the layer measures, and when it decides to plan again. Every time here is made up."""

import functools
import itertools
import random
from types import SimpleNamespace

import pytest
import torch

from sennit._overlap import link_probe, meter, planning
from sennit._overlap.drift import LEAST_GAIN, Pace, Watch, is_worth_switching
from sennit._overlap.meter import Meter, Stall
from sennit._planner import Cost, Link, Tensor, step_under

USUAL = Pace(forward=0.1, backward=0.2, waited=0.03)
SLOW_LINK = USUAL._replace(waited=0.2)


def reviews_in(paces, expected=USUAL, overhead=0, cost=0.5):
    """The steps, from 1, after which a review is asked for. Each one keeps the plan."""
    watch, steps = Watch(), []
    watch.expect(expected, overhead)
    for step, pace in enumerate(paces, 1):
        watch.observe(pace)
        if watch.has_drifted:
            steps.append(step)
            watch.expect(watch.recent(), overhead)
            watch.note_review(cost)
    return steps


@pytest.mark.parametrize(
    "change", [{"waited": 0.06}, {"waited": 0.012}, {"forward": 0.13}, {"backward": 0.3}, {"backward": 0.1}], ids=str
)
def test_a_lasting_change_is_reviewed_once_within_ten_steps(change):
    (step,) = reviews_in([USUAL] * 50 + [USUAL._replace(**change)] * 5000)
    assert 59 <= step <= 60


@pytest.mark.parametrize("length", [1, 2, 5, 8])
def test_a_few_slow_steps_are_not_drift(length):
    stuck = Pace(3, 3, 3600)
    for before in range(6, 20):
        assert reviews_in([USUAL] * before + [stuck] * length + [USUAL] * 100) == []


@pytest.mark.parametrize("period", [3, 4, 7, 50])
@pytest.mark.parametrize("waited", [0, 60], ids=["own pause", "another rank's pause"])
def test_pauses_are_not_drift_and_hide_none(period, waited):
    def with_pauses(pace, steps):
        return [pace._replace(waited=waited) if step % period == 0 else pace for step in range(1, steps + 1)]

    assert reviews_in(with_pauses(USUAL, 1000)) == []
    assert 100 < reviews_in(with_pauses(USUAL, 100) + with_pauses(SLOW_LINK, 100))[0] <= 115


def test_steps_of_two_kinds_hide_no_drift():
    """As when gradients are accumulated with every backward exchanged, and only one in two finds any on its way."""
    calm, slow = ([pace._replace(waited=0), pace] for pace in (USUAL, SLOW_LINK))
    assert reviews_in(calm * 500) == []
    (step,) = reviews_in(calm * 50 + slow * 500)
    assert 100 < step <= 112


def test_noise_is_rarely_reviewed():
    for spread, most in ((0.05, 0), (0.5, 8)):
        for seed in range(10):
            factor = functools.partial(random.Random(seed).uniform, 1 - spread, 1 + spread)
            paces = [Pace(*(seconds * factor() for seconds in USUAL)) for _ in range(2000)]
            assert len(reviews_in(paces)) <= most, f"seed {seed}"


def test_a_creeping_change_adds_up():
    steps = reviews_in([USUAL._replace(waited=USUAL.waited + step * 1e-5) for step in range(2500)])
    assert len(steps) == 1 and 1600 < steps[0] < 1700


def test_a_first_window_that_is_off_the_model_is_reviewed_once_and_the_sooner_the_further_off():
    assert reviews_in([Pace(0.11, 0.21, 0.04)] * 1000) == []
    assert reviews_in([Pace(0.12, 0.23, 0.08)] * 1000) == [60]
    assert reviews_in([SLOW_LINK] * 1000) == [12]


def test_nothing_is_reviewed_while_there_is_nothing_to_gain():
    free = USUAL._replace(waited=0)
    slower = [free] * 20 + [free._replace(backward=0.6)] * 100
    assert reviews_in(slower, free) == []
    assert reviews_in(slower, free, overhead=0.05) == [29]


@pytest.mark.parametrize("period", [10, 30, 300, 3000])
def test_swings_are_followed_ever_more_slowly(period):
    swings = itertools.cycle([USUAL] * period + [SLOW_LINK] * period)
    paces = list(itertools.islice(swings, 50_000))
    steps = reviews_in(paces, cost=1)
    assert steps[0] <= 2 * period
    assert len(steps) * 1 <= 6 + 0.0025 * sum(map(sum, paces))


def test_every_occasional_change_of_a_long_job_is_answered_at_once():
    steps = reviews_in(([USUAL] * 600 + [SLOW_LINK] * 600) * 20)
    assert len(steps) == 39
    assert all(9 <= step % 600 <= 10 for step in steps)


def test_a_long_calm_restores_the_quick_answer():
    swings = ([USUAL] * 30 + [SLOW_LINK] * 30) * 50
    steps = reviews_in(swings + [USUAL] * 8000 + [SLOW_LINK] * 30 + [USUAL] * 30)
    assert [step - 11_000 for step in steps[-2:]] == [9, 40]


def test_the_gain_must_be_above_three_percent():
    assert [is_worth_switching(100, fresh) for fresh in (101, 100, 97.1, 96.9)] == [False, False, False, True]


class Clock:
    def __init__(self, monkeypatch):
        self.seconds = 0.0
        monkeypatch.setattr(meter, "clock_of", lambda device: lambda: self.seconds)
        monkeypatch.setattr(meter, "_timing", [])

    def meter(self, device="cpu"):
        made = Meter(torch.device(device))
        made.start()
        return made

    def stall(self, seconds, waiter=None):
        with Stall(waiter):
            self.seconds += seconds

    def step(self, timed, forward=1, backward=2):
        timed.begin_forward()
        self.seconds += forward
        timed.end_forward()
        self.seconds += backward
        return timed.end_backward()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def test_the_meter_leaves_out_pauses_updates_and_other_models(clock):
    ours, theirs = clock.meter(), clock.meter()
    clock.stall(4, ours)
    clock.seconds += 3600
    ours.begin_forward()
    clock.seconds += 1
    clock.stall(8, ours)
    clock.stall(16)
    ours.end_forward()
    clock.stall(32, theirs)
    clock.seconds += 2
    assert ours.end_backward() == Pace(1, 2, 12)
    assert clock.step(theirs) == Pace(1, 2, 32)
    assert clock.step(ours) == Pace(1, 2, 0)


def test_of_accumulated_passes_the_meter_takes_the_last_and_every_wait(clock):
    timed = clock.meter()
    timed.begin_forward()
    clock.stall(4, timed)
    clock.seconds += 30
    assert clock.step(timed) == Pace(1, 2, 4)
    assert timed.end_backward() is None, "a second backward has no forward of its own"


def test_a_forward_that_is_abandoned_does_not_grow_for_ever(clock):
    timed = clock.meter()
    timed.begin_forward()
    for _ in range(meter.MOST_STALLS + 1):
        clock.stall(1)
    assert not meter._timing
    assert [clock.step(timed), clock.step(timed)] == [None, Pace(1, 2, 0)]


def test_a_gpu_is_sampled_and_never_waited_for(clock, monkeypatch):
    monkeypatch.setattr(meter, "has_passed", lambda moment: moment < clock.seconds)
    timed = clock.meter("cuda")
    paces = [clock.step(timed, forward=step) for step in range(1, 11)]
    assert {step: pace.forward for step, pace in enumerate(paces, 1) if pace} == {2: 1, 6: 5, 10: 9}


def test_a_stopped_meter_times_nothing(clock):
    timed = clock.meter()
    timed.stop()
    assert clock.step(timed) is None and not meter._timing


def made_up_link(start, latency, per_byte, burst=0, launch=20e-6):
    def timer(count, size):
        return link_probe.Timing(latency + count * (start + per_byte * max(size - burst, 0)), count * launch)

    return timer


@pytest.mark.parametrize(("start", "latency"), [(60e-6, 0), (60e-6, 4e-3), (60e-6, 0.2), (4e-3, 0), (2e-3, 2e-3)])
@pytest.mark.parametrize("burst", [0, 256 << 10])
def test_the_probe_tells_start_from_latency(start, latency, burst):
    cost, launch = link_probe.fit(made_up_link(start, latency, 80e-9, burst), 128, 4 << 20, link_probe.LONG_ENOUGH)
    assert (cost.start, cost.latency, launch) == pytest.approx((start, latency, 20e-6), abs=15e-6)
    assert cost.per_byte == pytest.approx(80e-9, rel=0.01)


def test_the_probe_gives_usable_costs_whatever_the_noise():
    noise = random.Random(1)

    def timer(count, size):
        seconds = 10 ** noise.uniform(-5, 0)
        return link_probe.Timing(seconds, seconds * noise.random())

    for _ in range(1000):
        cost, launch = link_probe.fit(timer, 128, 4 << 20, link_probe.LONG_ENOUGH)
        assert cost.start > 0 and cost.per_byte > 0 and cost.latency >= 0 and launch >= 0


CHANNEL = SimpleNamespace(size=2)


def link_of(communication):
    return Link(None, None, Cost(1e-3, communication / (60 << 16)), preemptive=False)


def revise(forward=0.1, backward=0.2, communication=0.1):
    tensors = [Tensor(1 << 16, 0.2 * (60 - index) / 60, 0.1 / 60, 0) for index in range(60)]
    old = planning.Profile(list(range(60)), tensors, link_of(0.1), forward=0.1, backward=0.2)
    plan = planning.make_plan(old, CHANNEL, False, "auto")
    now = old.changed_to(forward, backward, link_of(communication))
    revision = planning.revise(plan, old, now, CHANNEL, False, "auto")
    assert revision.stale_step == step_under(plan, now.tensors, now.link, granule=128)
    return revision, now


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"communication": 0.3}, "communication went from 100 to 300 ms; a new plan should save"),
        ({"forward": 0.03, "backward": 0.06}, "forward went from 100 to 30 ms, backward went from 200 to 60 ms; a new"),
    ],
)
def test_a_revision_says_what_changed_and_is_final(change, words):
    revision, now = revise(**change)
    assert revision.reason.startswith(words)
    assert revision.plan.step < (1 - LEAST_GAIN) * revision.stale_step
    assert planning.revise(revision.plan, now, now, CHANNEL, False, "auto").plan is None


@pytest.mark.parametrize("change", [{}, {"communication": 0.105}, {"communication": 0.01}, {"backward": 0.4}], ids=str)
def test_a_plan_that_is_still_good_is_kept(change):
    revision, _ = revise(**change)
    assert revision.plan is None and "no plan would save over 3%" in revision.reason
