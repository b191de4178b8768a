"""On the stand-in GPU, whose streams run late and whose memory the host cannot touch."""

import pytest
import torch
import torch.distributed as dist
from result_scenes import language_builders, token_loss, tokens
from scenes import raises
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from twins import Twins, assert_same, batch, pipeline, plain, uniform_plan

from sennit._pipeline import stores


def swaps_go_through_pinned_memory(folder):
    kinds = set()

    def put(store, blocks, put=stores.PinnedStore.put):
        ticket = put(store, blocks)
        kinds.update((block.is_cuda, copy.is_pinned()) for block, copy in zip(blocks, ticket, strict=True))
        return ticket

    twins = Twins(plain(4), microbatches=2, device="cuda")
    twins.pipe.pin(uniform_plan(twins.pipe, "swap"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stores.PinnedStore, "put", put)
        twins.step(*batch())
    assert kinds == {(True, True)}
    twins.train()


def ties_moves_and_checkpoints(folder):
    builders = language_builders()
    model = nn.Sequential(*(build() for build in builders))
    twins = Twins(model, builders, token_loss, microbatches=2, device="cuda", max_grad_norm=0.01)
    twins.step(*tokens())
    twins.pipe.save(folder)
    # Under this limit, arriving layers wait in host memory until the leaving ones have gone.
    resumed = pipeline(language_builders(), token_loss, device="cuda", memory_limit=1)
    resumed.load(folder)
    resumed.pin([["keep"], ["keep"] * 5])
    twins.pipe.pin([["swap"], ["recompute"] * 5])
    for pipe in (twins.pipe, resumed):
        for parameter in nn.ModuleList(pipe.layers.values()).parameters():
            state = pipe.optimizer.state[parameter]
            assert parameter.is_cuda and state["exp_avg"].is_cuda and not state["step"].is_cuda
    assert_same(resumed.state_dict(full=True), twins.pipe.state_dict(full=True), tolerance=0)
    twins.step(*tokens())
    twins.check()


def replicas(folder):
    mesh = DeviceMesh("cpu", [[0], [1]], mesh_dim_names=("dp", "pp"))
    twins = Twins(plain(2), microbatches=2, mesh=mesh, device="cuda")
    twins.step(*batch(), own=slice(4, None) if dist.get_rank() else slice(4))
    twins.check()
    assert twins.pipe.evaluate(*batch()) > 0
    assert torch.cuda.memory_allocated() > 0


def gloo_is_refused(folder):
    with raises(ValueError, "cannot send tensors on cuda:0"):
        pipeline(plain(), mesh=DeviceMesh.from_group(dist.new_group(backend="gloo"), "cpu"), device="cuda")
