"""Replicas, and checkpoints that change the partition. For four ranks."""

import random

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from result_scenes import Apply, Counting, Stretching, language_builders, token_loss, tokens
from scenes import raises
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from twins import WIDTH, Twins, assert_same, batch, block, everywhere, mesh_of, pipeline, plain, random_plan

from sennit import _backend
from sennit._pipeline import checkpoint


def replicas_with_unequal_batches(folder):
    for names in (("dp", "pp"), ("pp", "dp")):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=names)
        own = slice(7, None) if mesh.get_local_rank("dp") else slice(7)
        builders = language_builders()
        model = nn.Sequential(*(build() for build in builders))
        twins = Twins(model, builders if names[0] == "dp" else None, token_loss, mesh=mesh, max_grad_norm=0.01)
        twins.train(lambda: tokens(10), own=own)


def a_parameter_that_one_replica_uses_or_none(folder):
    mesh = mesh_of(2)
    model = nn.Sequential(Apply(lambda linear, x: linear(x) if x.min() > 0 else x), Apply(lambda _, x: x), *plain(2))
    twins = Twins(model, mesh=mesh, microbatches=1)
    for sign in (-1, 1, -1):
        inputs, targets = batch()
        inputs = inputs.abs() * torch.tensor([-1] * 4 + [sign] * 4)[:, None]
        twins.step(inputs, targets, parts=2, own=slice(4, None) if mesh.get_local_rank("dp") else slice(4))
    twins.check()


def replicas_start_equal_and_evaluate_with_equal_buffers(folder):
    torch.manual_seed(dist.get_rank())
    pipe = pipeline(nn.Sequential(block(), nn.BatchNorm1d(WIDTH), nn.Dropout(), block()), mesh=mesh_of(2))
    pipe.step(*batch(16))
    pipe.evaluate(*batch())
    full, own = everywhere(pipe.state_dict(full=True)), pipe.state_dict()
    assert_same(own, {name: full[name] for name in own}, tolerance=0)


def the_first_replicas_buffers_come_with_their_notes(folder):
    mesh = mesh_of(2)
    pipe = pipeline(model := nn.Sequential(Stretching(), block()), mesh=mesh)
    pipe.step(*batch(4, 9 if mesh.get_local_rank("dp") else 4))
    pipe.evaluate(*batch(4, 6))
    if 0 in pipe.layers:
        assert model[0].scale.tolist() == [1 / 6] * WIDTH


def a_failure_in_one_replica_reaches_all(folder):
    mesh = mesh_of(2)
    own = slice(4, None) if mesh.get_local_rank("dp") else slice(4)
    twins = Twins(plain(), mesh=mesh)
    twins.step(*batch(), own=own)
    hook = twins.model[6].register_full_backward_pre_hook(lambda *_: 1 / (dist.get_rank() - 3) and None)
    with raises(RuntimeError, "rank 3, stage 1", "ZeroDivisionError"):
        twins.pipe.step(*batch(4))
    hook.remove()
    twins.model[0].requires_grad_(dist.get_rank() != 0)
    with raises(ValueError, "0.0.weight is frozen on some ranks"):
        twins.pipe.step(*batch(4))
    twins.model.requires_grad_(True)
    twins.train(own=own)


def sums_and_moves_go_below_the_activations(folder):
    """The schedule sends at priority 0."""
    calls = []

    class Spy:
        def __init__(self, backend):
            self._backend = backend

        def __getattr__(self, name):
            return lambda *arguments: calls.append((name, arguments[-1])) or getattr(self._backend, name)(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_backend, "of", lambda *arguments, of=_backend.of: of(*arguments) and Spy(of(*arguments)))
        pipe = pipeline(plain(4), mesh=mesh_of(2))
        pipe.step(*batch())
        calls.clear()
        send = dist.ProcessGroup.send
        patch.setattr(dist.ProcessGroup, "send", lambda *arguments: calls.append(("send", 0)) or send(*arguments))
        pipe.pin([["keep"], ["keep"] * 3])
        pipe.step(*batch())
    first = dist.get_rank() % 2 == 0
    if dist.get_backend() == "sennit":
        assert set(calls) == {("send_at" if first else "receive_at", -1), ("sum", -1), ("send", 0)}, calls
        assert first or calls[-1] == ("send", 0), "the sums did not start before the last gradient left"


def _language_pipeline(stages, seed):
    torch.manual_seed(seed)
    first, *rest = language_builders()
    layers = [first, nn.Dropout, lambda: nn.BatchNorm1d(5), *rest[:2], nn.Identity, rest[-1]]
    nadam = lambda parameters: torch.optim.NAdam(parameters, 0.01)  # noqa: E731
    return pipeline(layers, token_loss, nadam, mesh=mesh_of(stages)["pp"] if stages < 4 else None)


def checkpoints_load_under_any_partition(folder):
    batches = [tokens() for _ in range(4)]
    original = _language_pipeline(4, seed=1)
    original.pin(random_plan(random.Random(0), original))
    for each in batches[:2]:
        original.step(*each)
    original.optimizer.param_groups[0]["lr"] = 0.003
    original.save(folder, extra={"epoch": 7})
    losses = [original.step(*each) for each in batches[2:]]
    expected = everywhere(original.state_dict(full=True))
    for stages in (4, 2, 1):
        resumed = _language_pipeline(stages, seed=2)
        if stages == 2:
            resumed.step(*batches[0])
        assert resumed.load(folder) == {"epoch": 7}
        assert [resumed.step(*each) for each in batches[2:]] == pytest.approx(losses, abs=1e-12)
        assert_same(everywhere(resumed.state_dict(full=True)), expected)


def checkpoints_of_replicas_and_for_plain_pytorch(folder):
    def model():
        return nn.Sequential(block(), Counting(), block(), block())

    saved = pipeline(model(), mesh=mesh_of(2))
    saved.step(*batch())
    saved.save(folder)
    expected = everywhere(saved.state_dict(full=True))
    loaded = pipeline(model())
    loaded.load(folder)
    assert_same(everywhere(loaded.state_dict(full=True)), expected, tolerance=0)
    file = folder / f"{dist.get_rank()}.pt"
    dcp_to_torch_save(folder, file)
    assert torch.equal(torch.load(file, weights_only=False)["model"]["3.0.weight"], expected["3.0.weight"])
    fresh = pipeline(model())
    fresh.load_state_dict(expected)
    assert_same(everywhere(fresh.state_dict(full=True)), expected, tolerance=0)


def plain_checkpoints_carry_the_weights(folder):
    saved, loaded = pipeline(plain()), pipeline(plain(), mesh=mesh_of(2))
    saved.step(*batch())
    dcp.save({"model": saved}, checkpoint_id=folder)
    dcp.load({"model": loaded}, checkpoint_id=folder)
    assert_same(loaded.state_dict(full=True), saved.state_dict(full=True), tolerance=0)


def checkpoints_that_do_not_fit_change_nothing(folder):
    twins = Twins(plain(4))
    twins.step(*batch())
    pipeline(plain(5)).save(folder / "longer")
    pipeline(nn.Sequential(*plain(3), nn.Tanh())).save(folder / "shorter")
    pipeline(nn.Sequential(*plain(3), nn.Sequential(nn.Linear(WIDTH, 2)))).save(folder / "narrower")
    pipeline(plain(4), optimizer=lambda parameters: torch.optim.SGD(parameters)).save(folder / "sgd")
    dcp.save({"model": twins.pipe.state_dict()}, checkpoint_id=folder / "foreign")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", 2)
        twins.pipe.save(folder / "newer")
    refusals = {
        "longer": "has 4.0.weight, which the model lacks",
        "shorter": "lacks 3.0.weight",
        "narrower": "3.0.weight has the shape",
        "sgd": "the checkpoint is of SGD",
        "foreign": "not a pipeline's checkpoint",
        "newer": "format version 2",
        "absent": "holds no finished checkpoint",
    }
    for name, phrase in refusals.items():
        with raises(ValueError, phrase):
            twins.pipe.load(folder / name)
    with raises(ValueError, "the state lacks"):
        twins.pipe.load_state_dict({})
    with raises(ValueError, "give all the same folder"):
        twins.pipe.save(folder / str(dist.get_rank()))
    with raises(RuntimeError, "save failed", "NotADirectoryError"):
        twins.pipe.save(folder / "sgd" / ".metadata" / "below")

    pipeline(plain(4)).save(folder / "cut")
    if dist.get_rank() == 0:
        (folder / "cut" / "__2_0.distcp").write_bytes(b"")
    dist.barrier()
    with raises(RuntimeError, "load failed on rank 2"):
        twins.pipe.load(folder / "cut")
    twins.train()
