"""Jobs under the overlap layer from start to end: how they stop, repeat, verify and trace, and real frameworks."""

import json
import multiprocessing
import os
import re
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from comparison import SLOW, TIGHT, assert_same, final_weights, make_job, play, same_bits
from job import STEPS, WARM_UP, Block

import sennit
from sennit import _backend, _library

BACKENDS = ("sennit", "sennit_in_order", "gloo")
FRAMEWORKS = Path(__file__).with_name("frameworks")


def sample(cases, stride):
    return cases if ranks.FULL else cases[::stride]


@pytest.fixture(scope="module")
def weights_under_ddp():
    return final_weights(ranks.run(play, 3, "large_layers", False, backend="gloo", rate=SLOW)[0])


def leave_after_the_last_step(rank, size, ending, file):
    """Rank 0 goes without a look at its weights. The others still need its share of the last gradients."""
    job = make_job(rank, size, "large_layers")

    @job.on("end")
    def leave():
        assert sennit.report(job.ddp)["pending_updates"] > 0, "nothing was pending"
        if ending == "destroy":
            dist.destroy_process_group()
        if rank == 0:
            sys.exit(0)

    job.train()
    torch.save(job.model.state_dict(), f"{file}.{rank}")


def leave_from_a_child(rank, size, backend, file):
    """A child of multiprocessing, such as one of torch.multiprocessing.spawn, may end without its exit handlers."""

    def child():
        _backend.register_in_order()
        dist.init_process_group(backend, f"file://{file}.store", rank=rank, world_size=size)
        leave_after_the_last_step(rank, size, "exit", file)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    sys.exit(process.exitcode)


@pytest.mark.parametrize(
    ("backend", "ending"), sample([(b, ending) for ending in ("exit", "destroy", "child") for b in BACKENDS], 4)
)
def test_a_rank_may_leave_straight_after_its_last_step(backend, ending, weights_under_ddp, tmp_path):
    file = tmp_path / "weights"
    if ending == "child":
        outcomes = ranks.launch(leave_from_a_child, 3, backend, file, rate=SLOW)
    else:
        outcomes = ranks.launch(leave_after_the_last_step, 3, ending, file, backend=backend, rate=SLOW)
    assert [outcome.status for outcome in outcomes] == [0, 0, 0], "\n".join(map(str, outcomes))
    for rank in (1, 2):
        assert_same(torch.load(f"{file}.{rank}"), weights_under_ddp, TIGHT, f"rank {rank}")


def lose_rank1(rank, size, step, stage):
    job = make_job(rank, size, "large_layers+clip_norm:late")
    job.on(stage)(lambda: (rank, job.step) == (1, step) and os.kill(os.getpid(), signal.SIGKILL))
    job.train()


MOMENTS = [(4, "after_step"), (WARM_UP, "after_forward"), (6, "after_forward"), (1, "after_step")]


@pytest.mark.parametrize(("backend", "step", "stage"), sample([(b, *at) for b in BACKENDS for at in MOMENTS], 5))
def test_a_killed_rank_gives_the_others_an_error(backend, step, stage):
    first, killed, last = ranks.launch(lose_rank1, 3, step, stage, backend=backend, rate=SLOW)
    assert killed.status == -signal.SIGKILL, str(killed)
    for survivor in (first, last):
        assert survivor.status == 1, str(survivor)
        assert re.search(r"(RuntimeError|Dist\w*Error): .*(rank|peer|[Cc]onnection)", survivor.error), str(survivor)


@pytest.mark.parametrize(
    ("backend", "deterministic"), sample([("sennit", 0), ("sennit_in_order", 0), ("gloo", 1), ("sennit", 1)], 2)
)
def test_runs_repeat_to_the_bit_whatever_their_timing(backend, deterministic):
    case, env = "large_layers+float32+clip_norm:always", {"SENNIT_DETERMINISTIC": deterministic}
    one = ranks.run(play, 3, case, backend=backend, env=env, rate=SLOW)[0]
    other = ranks.run(play, 3, f"{case}+rank1_lags", backend=backend, env=env)[0]
    assert one.reports[0]["deferred_updates"] and other.reports[0]["deferred_updates"]
    assert same_bits(final_weights(one), final_weights(other))
    assert_same([value for _, value in one.seen], [value for _, value in other.seen], 0, "the second run")


VERIFIED = [
    "scaler_unscaled_first+clip_norm:always+accumulate_without_sync+batch_norm+unused_on_some_ranks",
    "mixed_types+clip_norm:always+odd_parameters+gradient_as_bucket_view",
    "scaler_with_fused_optimizer+channels_last",
]


@pytest.mark.parametrize(("backend", "case"), sample([(b, case) for b in BACKENDS for case in VERIFIED], 4))
def test_verify_passes_a_good_run(backend, case):
    first, *_ = ranks.succeed(play, 3, case, backend=backend, env={"SENNIT_VERIFY": 8}, rate=SLOW)
    assert len(re.findall(r"verify passed: .* 8 steps and [1-9]\d* deferred", first.stderr)) == 1, first.stderr


def train_with_an_update_that_never_repeats(rank, size):
    module = sys.modules["torch.optim.sgd"]
    update = module.sgd
    module.sgd = lambda *arguments, lr, **rest: update(*arguments, lr=lr * (1 + time.monotonic() % 1), **rest)
    play(rank, size, "SGD")


def test_verify_stops_a_bad_run():
    env = {"SENNIT_VERIFY": 8}
    for outcome in ranks.launch(train_with_an_update_that_never_repeats, 2, backend="sennit", env=env, rate=SLOW):
        assert outcome.status == 1 and "differs from plain DDP's" in outcome.error, str(outcome)
        assert "verify passed" not in outcome.stderr


ODD_NAME = 'a"b\\c\n\t\0]},{ %s {0} </script> é \U0001f600'


def train_with_odd_names(rank, size):
    job = make_job(rank, size, "large_layers")
    job.model.blocks.add_module(ODD_NAME, Block(211))
    job.model._modules = {ODD_NAME: job.model.embed} | job.model._modules  # the first name is the one that counts
    job.train()


@pytest.mark.parametrize("backend", sample(BACKENDS, 3))
def test_the_trace_is_json_whatever_the_names(backend, tmp_path):
    file = tmp_path / "trace.json"
    file.write_text("left by an earlier run " * 100_000)
    env = {"SENNIT_TRACE": file, "SENNIT_PLAN": "split"}
    ranks.run(train_with_odd_names, 2, backend=backend, env=env, rate=SLOW)
    spans = [event for event in json.loads(file.read_text()) if event["ph"] == "X"]
    transfers = {"all_reduce"} if backend == "gloo" else {"reduce_scatter", "all_gather"}
    for rank in (0, 1):
        own = [span for span in spans if span["pid"] == rank]
        kinds = [span["cat"] for span in own]
        assert {"update", "wait", "control", *transfers} <= set(kinds)
        assert kinds.count("forward") == kinds.count("backward") == STEPS
        assert all(span["dur"] >= 0 and span["ts"] > 0 for span in own)
        assert any(ODD_NAME in span["name"] for span in own if span["cat"] in transfers)


@pytest.mark.parametrize(
    ("name", "value", "status"), [("SENNIT_TRACE", "/proc/missing/trace", 0), ("SENNIT_PLAN", "fastest", 1)]
)
def test_a_bad_setting_is_named(name, value, status):
    for outcome in ranks.launch(play, 2, "plain", backend="gloo", env={name: value}, rate=SLOW):
        assert outcome.status == status and re.search(f"{name}.*{value}", str(outcome)), str(outcome)


def use_the_functions(rank, size):
    job = make_job(rank, size, "plain")
    count = len(list(job.model.parameters()))
    with pytest.raises(TypeError, match="DistributedDataParallel"):
        sennit.overlap(job.model)
    with pytest.raises(ValueError, match=r"sennit\.overlap"):
        sennit.report(torch.nn.parallel.DistributedDataParallel(Block()))
    sennit.flush()
    job.on("wrapped")(lambda: sennit.overlap(job.ddp))  # a second time
    history = []
    job.on("after_zero")(lambda: history.append([sennit.report(job.ddp) for _ in range(2)]))
    job.on("end")(lambda: (sennit.flush(), history.append([sennit.report(job.ddp)] * 2)))
    job.train()
    return count, history


def test_report_follows_the_job_and_changes_nothing():
    for count, history in ranks.run(use_the_functions, 2, backend="sennit", rate=SLOW):
        assert all(first == second for first, second in history)
        *reports, last = [first for first, _ in history]
        assert [report["steps"] for report in reports] == list(range(1, STEPS + 1))
        assert [report["plan"] is None for report in reports] == [step < WARM_UP - 1 for step in range(STEPS)]
        assert [report["pending_updates"] for report in reports] == [0] * WARM_UP + [count] * (STEPS - WARM_UP)
        assert (last["pending_updates"], last["deferred_updates"]) == (0, count * (STEPS - WARM_UP))
        assert last["active"] and not last["reasons"]
        assert all(last[name] > 0 for name in ("forward_s", "backward_s", "communication_s", "predicted_step_s"))


def run_script(rank, size, script, folder):
    sys.argv = [str(script), str(folder)]
    runpy.run_path(str(script), run_name="__main__")
    assert "sennit._overlap" not in sys.modules, "the reference has used the layer"


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_frameworks_train_unmodified(framework, tmp_path):
    script, ours, theirs = FRAMEWORKS / f"with_{framework}.py", tmp_path / "ours", tmp_path / "theirs"
    env = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "SENNIT_TRANSPORT": "tcp"}
    for folder in (ours, theirs):
        folder.mkdir()
    ranks.run(run_script, 2, script, theirs, env=env | {"TORCHELASTIC_RUN_ID": "none"}, rate=SLOW)

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [_library.path().parents[1] / "bin" / "sennit", "run", "--", *torchrun, script, ours, "--report"]
    done = subprocess.run(
        ranks.on_slow_link(SLOW, command, seconds=200), env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-6000:]

    for rank in (0, 1):
        seen = torch.load(ours / f"{rank}.pt")
        report = seen.pop("report")
        assert_same(seen, torch.load(theirs / f"{rank}.pt"), TIGHT, f"rank {rank}")
        trained = len(seen["optimizer"]["state"])
        assert report["active"] and not report["reasons"], report
        assert report["deferred_updates"] >= trained * (report["steps"] - WARM_UP - 1) > 0, report
