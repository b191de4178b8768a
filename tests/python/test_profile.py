"""What `sennit run --profile` records. Sleeps give lower bounds on times; upper ones are only ever generous."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ranks
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import sennit
from sennit import _library, _profile

NAP = 0.01
LATE = 1.5
SENNIT = _library.path().parents[1] / "bin/sennit"


class Nap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(NAP)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(2 * NAP)
        return gradient


class Network(nn.Module):
    """Uses its layers in the order b, c, a; and of c only the weights, without calling it."""

    def __init__(self, reentrant=False):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(4, 4, bias=False) for _ in range(3))
        self.frozen = nn.Parameter(torch.ones(4), requires_grad=False)
        self.pause = nn.Identity()
        self.reentrant = reentrant

    def middle(self, x):
        return self.pause(Nap.apply(nn.functional.linear(x, self.c.weight)))

    def forward(self, x):
        x = self.pause(Nap.apply(self.b(x * self.frozen)))
        return self.a(checkpoint(self.middle, x, use_reentrant=True) if self.reentrant else self.middle(x))


def train(model, steps=4, optimizer=None, passes=1, between=lambda: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        for left in reversed(range(passes)):
            with model.no_sync() if left else contextlib.nullcontext():
                model(torch.ones(2, 4)).sum().backward()
        between()
        optimizer.step()
        optimizer.zero_grad()
    return model


def in_rank(rank, size, path, script):
    _profile.start(path)
    return script()


def predicted(path):
    command = [SENNIT, "predict", path, "--ranks", "2", "--bandwidth", "1G", "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[0]


def record(folder, script, size=1, **options):
    """The profile, which `sennit predict` must accept, or None; and each rank's outcome."""
    path = folder / "profile.json"
    outcomes = ranks.succeed(in_rank, size, path, script, **options)
    assert os.listdir(folder) in ([], [path.name])
    if not path.exists():
        return None, outcomes
    assert predicted(path)["step_s"] > 0
    return json.loads(path.read_text()), outcomes


def order(profile, field):
    return "".join(one["name"][0] for one in sorted(profile["tensors"], key=lambda one: one[field]))


def has_hooks(model):
    everywhere = nn.modules.module._has_any_global_hook()
    return bool(everywhere or any(parameter._post_accumulate_grad_hooks for parameter in model.parameters()))


def without_ddp():
    return has_hooks(train(Network(), 11, between=lambda: time.sleep(3 * NAP)))


def test_a_script_without_ddp(tmp_path):
    profile, [outcome] = record(tmp_path, without_ddp)
    a, b, c = profile["tensors"]
    assert [(one["name"], one["type"], one["bytes"]) for one in (a, b, c)] == [
        (f"{name}.weight", "float32", 64) for name in "abc"
    ]
    assert b["used_s"] + 2 * NAP <= c["used_s"] + NAP <= a["used_s"] <= profile["forward_s"]
    assert a["ready_s"] + 4 * NAP <= c["ready_s"] + 2 * NAP <= b["ready_s"] == profile["backward_s"]
    assert profile["before_update_s"] >= 3 * NAP and profile["update_s"] > 0
    expected = {"version": 1, "steps": 8, "ddp": None, "link": None, "overlap": "both", "needs_norms": False}
    assert profile.items() >= expected.items()
    assert outcome.value is False, "the hooks must be gone"


def with_checkpoints_and_clipping():
    model = Network(reentrant=True)
    train(model, between=lambda: nn.utils.clip_grad_norm_(model.parameters(), 1))


def test_checkpoints_and_clipping(tmp_path):
    profile, _ = record(tmp_path, with_checkpoints_and_clipping)
    assert (order(profile, "used_s"), order(profile, "ready_s"), profile["needs_norms"]) == ("bca", "acb", True)


def accumulating():
    train(DistributedDataParallel(Network()), passes=3)


def test_earlier_passes_count_as_forward_and_one_rank_has_a_launch_cost(tmp_path):
    profile, [outcome] = record(tmp_path, accumulating, backend="gloo")
    assert "no_sync" not in outcome.stderr and not profile["under_overlap"]
    assert profile["steps"] == 2 and profile["forward_s"] >= 14 * NAP
    assert profile["link"].items() >= {"ranks": 1, "carrier": "gloo", "per_byte_s": 0}.items()
    assert profile["link"]["start_s"] > 0


def summing_every_pass():
    model = DistributedDataParallel(Network())
    train(model, 3, between=lambda: model(torch.ones(2, 4)).sum().backward())


def test_accumulating_without_no_sync_is_warned_of(tmp_path):
    _, [outcome] = record(tmp_path, summing_every_pass, backend="gloo")
    assert outcome.stderr.count("sums its gradients 2 times") == 1


def by_hand_in_two_parts():
    first, second = nn.LazyLinear(3), nn.Sequential(nn.Linear(3, 1, bias=False))
    for _ in range(3):
        second(first(torch.ones(2, 4))).sum().backward()
        with torch.no_grad():
            second(first(torch.ones(2, 4)))
            for parameter in [*first.parameters(), *second.parameters()]:
                parameter -= parameter.grad


def test_several_modules_and_no_optimizer(tmp_path):
    profile, _ = record(tmp_path, by_hand_in_two_parts)
    sizes = {one["name"]: one["bytes"] for one in profile["tensors"]}
    assert sizes == {"Linear.weight": 48, "Linear.bias": 12, "Sequential.0.weight": 12}
    assert (profile["steps"], profile["overlap"], profile["update_s"]) == (1, "backward", 0)


class OwnOptimizer(torch.optim.SGD):
    pass


def with_a_closure():
    model = Network()
    optimizer = OwnOptimizer(model.parameters(), 0.1)
    for _ in range(4):
        optimizer.step(lambda: model(torch.ones(2, 4)).sum().backward())


def test_a_closure_and_an_optimizer_that_cannot_be_deferred(tmp_path):
    profile, _ = record(tmp_path, with_a_closure)
    assert (profile["steps"], profile["overlap"]) == (2, "backward") and "OwnOptimizer" in profile["overlap_cause"]


BUCKET_OPTIONS = [{}, {"bucket_cap_mb": 2}, {"find_unused_parameters": True}, {"static_graph": True}]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [300_000, 10, 6_600_000, 100_000, 700_000, 7, 200_000, 90_000, 400_000]
        self.weights = nn.ParameterList(torch.ones(size) for size in sizes)

    def forward(self, x):
        for index in [4, 0, 8, 2, 6, 1, 3, 7, 5]:
            x = x * self.weights[index].mean()
        return x


def bucketed():
    model = Mixed()
    model.weights[3].data = model.weights[3].data.double()
    model = train(DistributedDataParallel(model, **json.loads(os.environ["OPTIONS"])))
    return [bucket.buffer().nbytes for bucket in model.reducer._get_zeros_like_grad_buckets()]


@pytest.mark.parametrize("options", BUCKET_OPTIONS, ids=str)
def test_the_modelled_buckets_are_pytorchs_own(tmp_path, options):
    profile, [outcome] = record(tmp_path, bucketed, backend="gloo", env={"OPTIONS": json.dumps(options)})
    modelled = predicted(tmp_path / "profile.json")["ddp_bucket_bytes"]
    # PyTorch keeps the unfilled buckets of the two types in a hash table, so their order is not defined.
    assert len(modelled) > 3 and modelled[:-2] == outcome.value[:-2] and sorted(modelled) == sorted(outcome.value)
    assert profile["overlap"] == ("none" if "static_graph" in options else "both")


def with_overlap():
    model = sennit.overlap(DistributedDataParallel(Network()))
    report = sennit.report(train(model, 6))
    return report["deferred_updates"] > 0, report["reasons"], has_hooks(model)


def test_two_ranks_record_the_link_and_then_overlap_as_ever(tmp_path):
    profile, outcomes = record(tmp_path, with_overlap, 2, backend="served")
    assert [outcome.value for outcome in outcomes] == [(True, [], False)] * 2
    assert (profile["steps"], profile["overlap"], order(profile, "used_s")) == (2, "both", "bca")
    assert profile["link"].items() >= {"ranks": 2, "hosts": 1, "carrier": "sennit"}.items()
    assert profile["link"]["per_byte_s"] > 0 and profile["under_overlap"]


def only_on_the_first(rank, size, path):
    if rank == 0:
        _profile.start(path)
    model = DistributedDataParallel(Network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for delay in (0, rank * LATE, 0):
        with model.module.b.weight.register_hook(lambda _, delay=delay: time.sleep(delay)):
            train(model, 1, optimizer)


def test_a_rank_without_the_flag_does_not_hang_the_job_and_waits_for_it_are_left_out(tmp_path):
    first, _ = ranks.succeed(only_on_the_first, 2, tmp_path / "profile.json", backend="gloo")
    profile = json.loads((tmp_path / "profile.json").read_text())
    assert profile["link"] is None and "some ranks were started without --profile" in first.stderr
    assert profile["before_update_s"] < LATE * 2 / 3


def gan():
    models = [Network(), Network()]
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    for turn in [0, 0, 0, 1, 0]:
        train(models[turn], 1, optimizers[turn])
    return has_hooks(models[0])


def test_optimizers_that_take_turns_get_no_profile_and_the_job_goes_on(tmp_path):
    profile, [outcome] = record(tmp_path, gan)
    assert profile is None and outcome.stderr.count("optimizers take turns") == 1 and outcome.value is False


def plain():
    train(Network())


def as_second_rank():
    os.environ["RANK"] = "1"
    plain()


def test_only_the_first_rank_writes(tmp_path):
    assert record(tmp_path, as_second_rank)[0] is None


def on_a_full_disk(rank, size, path):
    import resource
    import signal

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))
    _profile.start(path)
    plain()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "old.json").write_text("old")
    [outcome] = ranks.succeed(on_a_full_disk, 1, tmp_path / "old.json")
    assert "has stopped: [Errno 27] File too large" in outcome.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.json", "old")]


def compiled():
    train(torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), backend="eager"))


def test_a_compiled_model(tmp_path):
    profile, [outcome] = record(tmp_path, compiled)
    assert (len(profile["tensors"]), profile["overlap_cause"]) == (4, "torch.compile is in use")
    assert "Warning" not in outcome.stderr


def on_the_gpu():
    torch.set_default_device("cuda")
    train(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))


def test_a_model_on_a_stand_in_gpu_is_timed_by_events(tmp_path):
    profile, [outcome] = record(tmp_path, on_the_gpu, gpu=True)
    assert profile and (profile["device"], profile["steps"]) == ("cuda", 2), outcome


SCRIPT = """
import os, torch
os.chdir("/")
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""


def test_sennit_run_records_an_unmodified_script(tmp_path):
    command = [
        SENNIT,
        "run",
        "--no-backend",
        "--no-overlap",
        "--profile",
        "a b.json",
        "--",
        sys.executable,
        "-c",
        SCRIPT,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "warning: " not in done.stderr, done.stderr
    assert predicted(Path(tmp_path, "a b.json"))["ddp_bucket_bytes"] == [80]
