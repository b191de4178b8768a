"""The planner's way into Python. tests/training/ checks the plans themselves."""

import dataclasses
import math
import pickle

import pytest

from sennit._planner import Block, Cost, Link, Operation, Tensor, plan, step_under

TENSORS = [Tensor(bytes=4, ready=8 - 2 * index, forward=1, kind="float32") for index in range(4)]
HALF = Cost(start=0, per_byte=0.5)
IN_ORDER = Link(HALF, HALF, Cost(start=0, per_byte=1), preemptive=False)


def test_a_plan_arrives_whole():
    found = plan(TENSORS, IN_ORDER, granule=1, scheme="split")
    assert (found.scheme, found.step, found.scores) == ("split", 19, {"split": 19})
    assert found.bundles == [[0], [1], [2], [3]]
    assert found.blocks == [Block(bundle, 0, 4) for bundle in (3, 2, 1, 0)]
    assert [(operation.kind, operation.block) for operation in found.operations] == [
        *[("reduce_scatter", block) for block in (0, 1, 2)],
        ("control", -1),
        ("reduce_scatter", 3),
        *[("all_gather", block) for block in (3, 2, 1, 0)],
    ]
    assert pickle.loads(pickle.dumps(found)) == found


def test_auto_scores_every_scheme_that_the_link_can_run():
    found = plan(TENSORS, IN_ORDER, granule=1)
    assert list(found.scores) == ["whole", "split", "equal", "unequal"]
    assert found.scores["whole"] == 22
    assert found.step == found.scores[found.scheme] == min(found.scores.values())
    assert "split" not in plan(TENSORS, Link(None, None, HALF, preemptive=False), granule=1).scores


def test_a_preemptive_link_with_norms():
    found = plan(TENSORS, Link(HALF, HALF, None, preemptive=True), granule=1, needs_norms=True)
    assert found.operations[-1] == Operation("control", -1, 0)
    scatters = [each.priority for each in found.operations if each.kind == "reduce_scatter"]
    gathers = [each.priority for each in found.operations if each.kind == "all_gather"]
    assert max(gathers) < min(scatters) <= max(scatters) < 0


def test_control_costs_a_start_and_the_gap_hides_it():
    link = Link(None, None, Cost(start=0.25, per_byte=0), preemptive=False)
    assert plan(TENSORS, link, granule=1, needs_norms=True).step == 8 + 0.25 + 0.25 + 4
    assert plan(TENSORS, link, granule=1, needs_norms=True, gap=3).step == 8 + 3 + 4


def test_latency_is_paid_once_and_the_host_for_each_operation():
    assert plan(TENSORS, Link(None, None, Cost(0, 0, latency=5), preemptive=False), granule=1).step == 8 + 5 + 4
    assert plan(TENSORS, Link(None, None, Cost(0, 0), preemptive=False, host=3), granule=1).step == 8 + 2 * 3 + 4


def test_an_earlier_plan_is_scored_at_new_costs():
    found = plan(TENSORS, IN_ORDER, granule=1, scheme="whole")
    assert step_under(found, TENSORS, IN_ORDER, granule=1) == found.step == 22
    slower = Link(None, None, Cost(start=0, per_byte=2), preemptive=False)
    assert step_under(found, TENSORS, slower, granule=1) == 2 + 16 * 2 + 4
    with pytest.raises(ValueError, match="made for 4 tensors, not for these 3"):
        step_under(found, TENSORS[1:], IN_ORDER, granule=1)
    with pytest.raises(ValueError, match="made for other tensors"):
        step_under(found, TENSORS, IN_ORDER, granule=64)


def test_kinds_granules_and_large_sizes():
    tensors = [Tensor(2**40 + 1, 1, 1, kind) for kind in ("bf16", 32, "bf16", 32)]
    found = plan(tensors, Link(None, None, Cost(start=1, per_byte=0), preemptive=False), granule=64)
    assert found.bundles == [[0, 2], [1, 3]]
    assert found.blocks == [Block(0, 0, 2**41 + 64), Block(1, 0, 2**41 + 64)]


def test_no_tensors():
    found = plan([], IN_ORDER, granule=1)
    assert (found.bundles, found.blocks, found.operations) == ([], [], [Operation("control", -1, 0)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bytes": -1}, "tensor 1 has -1 bytes"),
        ({"bytes": 2**64 + 4}, "tensor 1 .* does not fit in 64 bits"),
        ({"ready": math.nan}, "ready time of tensor 1 is nan"),
        ({"ready": -1e-12}, "ready time of tensor 1 is -1e-12"),
        ({"forward": math.inf}, "forward time of tensor 1 is inf"),
    ],
)
def test_a_bad_tensor_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        plan([TENSORS[0], dataclasses.replace(TENSORS[1], **change)], IN_ORDER, granule=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"granule": 0}, "granule is 0"),
        ({"granule": 2**64 + 1}, "granule .* does not fit in 64 bits"),
        ({"gap": math.nan}, "gap of the step is nan"),
        ({"scheme": "{best}"}, "no scheme '{best}'; use auto"),
        ({"link": Link(HALF, HALF, None, preemptive=True, host=-1)}, "host time of an operation is -1"),
        ({"link": Link(None, None, Cost(0, 0, math.inf), preemptive=True)}, "latency of all_reduce is inf"),
        ({"link": Link(HALF, None, None, preemptive=True)}, "cannot sum"),
        ({"link": Link(HALF, Cost(-1, 0), None, preemptive=True)}, "start cost of all_gather is -1"),
        ({"link": Link(None, None, Cost(0, math.nan), preemptive=True)}, "cost per byte of all_reduce is nan"),
    ],
)
def test_a_bad_argument_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        plan(TENSORS, **{"link": IN_ORDER, "granule": 1} | change)
