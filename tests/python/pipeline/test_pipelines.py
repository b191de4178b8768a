"""Pipelines on real ranks."""

import re
import runpy
import sys
from pathlib import Path

import balancing_scenes
import cuda_scenes
import error_scenes
import mesh_scenes
import pytest
import ranks
import result_scenes
import torch.distributed as dist
from scenes import Troupe, raises, scenes_of
from twins import batch, pipeline, plain

EXAMPLE = Path(__file__).parents[3] / "examples/pipeline_gpt2.py"

RESULTS = scenes_of(result_scenes)
CORE = RESULTS if ranks.FULL else RESULTS[:3]
TROUPES = [
    Troupe(1, "gloo", CORE),
    Troupe(2, "gloo", RESULTS),
    Troupe(3, "sennit", [*RESULTS, *scenes_of(error_scenes), *scenes_of(balancing_scenes)]),
    Troupe(4, "sennit", [*CORE, *scenes_of(mesh_scenes)]),
    Troupe(2, "sennit", scenes_of(cuda_scenes), gpu=True),
]
if ranks.FULL:
    TROUPES += [Troupe(3, "gloo", scenes_of(error_scenes)), Troupe(4, "gloo", scenes_of(mesh_scenes))]
    TROUPES += [Troupe(2, "served", RESULTS, env={"TORCH_DISTRIBUTED_DEBUG": "DETAIL"})]


@pytest.mark.parametrize(("troupe", "scene"), [test for troupe in TROUPES for test in troupe.tests()])
def test_scene(troupe, scene):
    troupe.check(scene)


def test_a_process_group_is_asked_for():
    with raises(ValueError, "call init_process_group first"):
        pipeline(plain())


def leave_in_a_layer(rank, size):
    pipe = pipeline(model := plain())
    pipe.step(*batch())
    model[0].register_forward_hook(lambda *_: sys.exit(3))
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        pipe.step(*batch())
    with raises(RuntimeError, "restart the job"):
        pipe.step(*batch())


def test_a_rank_that_ends_in_mid_step_fails_the_other():
    outcomes = ranks.launch(leave_in_a_layer, 2, backend="sennit")
    assert [outcome.status for outcome in outcomes] == [3, 0], "\n".join(map(str, outcomes))


def run_example(rank, size, *flags):
    sys.argv = [str(EXAMPLE), "--blocks", "2", "--width", "32", "--length", "16", *map(str, flags)]
    runpy.run_path(str(EXAMPLE), run_name="__main__")


def test_the_example_learns_and_resumes_on_fewer_ranks(tmp_path):
    flags = "--checkpoint", tmp_path / "saved", "--memory-limit", 1
    first = ranks.succeed(run_example, 2, *flags, "--steps", 10)[0].stdout
    second = ranks.succeed(run_example, 1, *flags[:2], "--steps", 20)[0].stdout
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (.*)", first + second)]
    assert "stage 1: layers" in first and "resumed after step 10" in second
    assert len(losses) == 3 and losses == sorted(losses, reverse=True) and losses[-1] < losses[0] - 1
