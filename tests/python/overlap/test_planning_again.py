"""Whole jobs whose plan changes in mid-run. Meters and probes run for real, and their figures are then replaced."""

import dataclasses
import itertools
import time
from collections import Counter

import pytest
import ranks
import torch
from comparison import SLOW, TIGHT, assert_same, make_job
from job import WARM_UP
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit
from sennit._overlap.drift import WINDOW, Pace
from sennit._overlap.meter import Meter
from sennit._overlap.schedule import STEPS_PER_GPU_READING, Schedule
from sennit._overlap.warm_up import WarmUp
from sennit._planner import Cost

BACKENDS = ("sennit", "sennit_in_order", "gloo")
USUAL = Pace(forward=1, backward=2, waited=0)
# Six usual steps, nine slow ones, the one whose end has the review, and the first under the new plan.
NEW_PLAN_AT = WARM_UP + WINDOW + 9 + 2
STEPS = NEW_PLAN_AT + 2


def slow_link_seen_by_rank1(rank):
    return USUAL._replace(waited=2 * (rank == 1)), 3


def slow_link_seen_by_all(rank):
    return USUAL._replace(waited=2), 3


def false_alarm_on_rank1(rank):
    return USUAL._replace(waited=2 * (rank == 1)), 0.01


def every_rank_sees_something_else(rank):
    return [Pace(0.003, 0.006, 3), Pace(0.002, 0.004, 0), Pace(0.001, 0.007, 0.5)][rank], 0.01


def make_up_times(rank, story):
    """After one window of usual steps, `story` gives this rank's pace, and the seconds that all gradients need."""
    pace, communication = story(rank)
    conclude, end_backward, probe = WarmUp.conclude, Meter.end_backward, Schedule._probe_link
    samples = Counter()

    def even_timings(self):
        real = conclude(self)
        first_use = {slot: place / len(real.first_use) for place, slot in enumerate(real.first_use)}
        ready = {slot: 2 * (place + 1) / len(real.ready) for place, slot in enumerate(real.ready)}
        return type(real)(first_use, ready, USUAL.forward, USUAL.backward, update=0, gap=0)

    def told_pace(self):
        if end_backward(self) is None:
            return None
        samples[self] += 1
        return USUAL if samples[self] <= WINDOW else pace

    def told_link(self):
        real = probe(self)
        seconds = communication if self._journal.reviews else 0.01
        per_byte = seconds / sum(slot.parameter.nbytes for slot in self._slots)
        half, whole = Cost(1e-5, per_byte / 2), Cost(2e-5, per_byte)
        costs = {"reduce_scatter": half, "all_gather": half, "all_reduce": whole}
        return dataclasses.replace(real, host=0, **{name: getattr(real, name) and costs[name] for name in costs})

    WarmUp.conclude, Meter.end_backward, Schedule._probe_link = even_timings, told_pace, told_link


def keep_bucket_views(job, set_to_none):
    """DDP's stay valid from its second step on."""
    job.ddp_options["gradient_as_bucket_view"] = True
    job.zero = lambda: job.optimizer.zero_grad(set_to_none)

    @job.on("after_backward")
    def look():
        if job.step == WARM_UP + 2:
            job.kept["views"] = [job.model.head.weight.grad, job.model.norm.bias.grad[3:]]
        job.see("kept", job.kept.get("views"))
        for view in job.kept.get("views", []):
            view.mul_(0.5)

    if job.overlapped:
        slots = lambda: job.ddp.reducer._reducer.slots  # noqa: E731
        job.on("end")(lambda: job.kept.update(behind=sorted(slot.name for slot in slots() if slot.stayed_behind)))


def train(rank, size, case, overlapped, steps=STEPS):
    habits, _, extra = case.partition("/")
    job = make_job(rank, size, habits, overlapped)
    job.steps = steps
    if extra:
        keep_bucket_views(job, set_to_none=extra == "views_set_to_none")
    job.train()
    return job


def train_both_ways(rank, size, story, cases):
    make_up_times(rank, story)
    reports = []
    for case in cases:
        theirs, ours = (train(rank, size, case, overlapped) for overlapped in (False, True))
        assert_same([value for _, value in ours.seen], [value for _, value in theirs.seen], TIGHT, case)
        if "/" in case:
            assert ours.kept["behind"] == ["head.weight", "norm.bias"], f"{case}: {ours.kept['behind']}"
        reports.append(ours.reports())
    return reports


CASES = [
    "clip_norm:always+batch_norm+accumulate_without_sync+evaluate:always",
    "two_models_with_one_optimizer",
    "plain/views_zeroed",
    "generator_and_critic",
    "unused_on_some_ranks+accumulate_with_sync+gradient_as_bucket_view",
    "plain/views_set_to_none",
    "scaler_unscaled_first+tied_embedding+evaluate_the_module:rank0",
    "custom_optimizer+mixed_types",
    "collectives_inside_the_model+collective_in_flight:always",
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_all_ranks_switch_at_one_step_and_results_stay_ddps(backend):
    cases = CASES if ranks.FULL else CASES[BACKENDS.index(backend) : 6 : 3]
    options = {"backend": backend, "rate": SLOW, "deadline": 280}
    first, second = ranks.run(train_both_ways, 2, slow_link_seen_by_rank1, cases, **options)
    for case, reports, others in zip(cases, first, second, strict=True):
        for report, other in zip(reports, others, strict=True):
            assert report["replans"] == other["replans"] and report["reviews"] == other["reviews"] > 0, case
            (replan,) = report["replans"]
            assert replan["step"] == NEW_PLAN_AT, case
            assert replan["reason"].startswith("communication went from 10."), case


def tell(rank, size, story, case="plain", steps=STEPS):
    make_up_times(rank, story)
    return train(rank, size, case, True, steps).reports()[0]


def test_a_review_that_finds_nothing_keeps_the_plan_and_is_not_repeated():
    options = {"backend": "sennit", "env": {"SENNIT_LOG": "info"}}
    for outcome in ranks.succeed(tell, 2, false_alarm_on_rank1, "plain", 3 * STEPS, **options):
        assert (outcome.value["reviews"], outcome.value["replans"]) == (1, [])
        assert f"keeping the plan after step {NEW_PLAN_AT - 1}: no one time has changed much" in outcome.stderr


def test_ranks_that_see_different_things_plan_for_the_slowest():
    outcomes = ranks.succeed(tell, 3, every_rank_sees_something_else, backend="gloo", env={"SENNIT_LOG": "info"})
    for outcome in outcomes:
        report = outcome.value
        assert (report["forward_s"], report["backward_s"]) == (0.003, 0.007)
        (replan,) = report["replans"]
        assert replan == outcomes[0].value["replans"][0]
        assert replan["reason"].startswith("forward went from 1000 to 3 ms, backward went from 2000 to 7 ms")
        assert f"planning again after step {replan['step'] - 1}: {replan['reason']}" in outcome.stderr


LATE_BY = 0.3


def train_beside_a_late_rank(rank, size):
    paces, end_backward = [], Meter.end_backward
    Meter.end_backward = lambda self: paces.append(end_backward(self)) or paces[-1]
    job = make_job(rank, size, "plain", True)
    job.steps = WARM_UP + 6
    job.on("after_forward")(lambda: time.sleep(LATE_BY * rank))
    job.train()
    return [tuple(pace) for pace in paces if pace]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_meter_sees_real_waits_and_real_compute(backend):
    prompt, late = ([Pace(*pace) for pace in own] for own in ranks.run(train_beside_a_late_rank, 2, backend=backend))
    assert max(pace.waited for pace in prompt) > LATE_BY / 2
    assert min(pace.backward for pace in late) >= LATE_BY


def test_a_deterministic_job_never_plans_from_measurements():
    for report in ranks.run(tell, 2, slow_link_seen_by_all, backend="gloo", env={"SENNIT_DETERMINISTIC": 1}):
        assert (report["reviews"], report["replans"], report["communication_s"]) == (0, [], None)


def test_bucket_views_stay_put_once_their_addresses_may_be_out():
    case = "gradient_as_bucket_view+keep_gradient_address:6"
    for report in ranks.run(tell, 2, slow_link_seen_by_all, case, backend="sennit"):
        assert report["reviews"] == 0 and "takes a gradient's address" in report["reasons"][0]


def test_the_report_tells_of_a_new_plan_for_norms():
    for report in ranks.run(tell, 2, slow_link_seen_by_all, "clip_norm:late", 10, backend="sennit"):
        assert report["replans"] == [{"step": 9, "reason": "the gradients' norms are now sent with them"}]


def train_on_a_gpu(rank, size):
    make_up_times(rank, slow_link_seen_by_rank1)
    torch.manual_seed(0)
    module = nn.Sequential(*(nn.Linear(16, 16) for _ in range(3))).cuda()
    model = sennit.overlap(DistributedDataParallel(module))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    batch = torch.full((2, 16), rank + 1.0).cuda()
    for step in itertools.count():
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.current_stream().synchronize()
        if (replans := sennit.report(model)["replans"]) and step >= replans[0]["step"]:
            return replans, [parameter.detach().cpu() for parameter in module.parameters()]


def test_a_job_on_a_gpu_switches_after_a_reading_of_the_flags():
    (replans, weights), (others, other_weights) = ranks.run(train_on_a_gpu, 2, backend="sennit", gpu=True)
    assert replans == others and replans[0]["step"] % STEPS_PER_GPU_READING == 2
    assert all(map(torch.equal, weights, other_weights))
