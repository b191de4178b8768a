"""Every error reaches every rank, names its cause, and leaves the pipeline as it was. For three ranks."""

import os
import types

import pytest
import torch
import torch.distributed as dist
from result_scenes import Apply, language_builders, token_loss, tokens
from scenes import logged, raises
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from twins import WIDTH, Twins, adamw, batch, block, pipeline, plain, uniform_plan


class Fuse(nn.Module):
    """Raises once, when `left` more passes in `direction` have gone through it."""

    direction, left = None, 0

    def forward(self, x):
        self._pass("forward")
        x = x * 1
        if x.requires_grad:
            x.register_hook(lambda _: self._pass("backward"))
        return x

    def _pass(self, direction):
        if direction == self.direction:
            self.left -= 1
            if self.left == -1:
                raise MemoryError("the fuse has blown")


def an_exception_in_any_pass(folder):
    model = nn.Sequential(*(layer for _ in range(3) for layer in (block(), nn.BatchNorm1d(WIDTH), Fuse())))
    twins = Twins(model, optimizer=lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9))
    moments = [("forward", 0), ("forward", 3), ("backward", 0), ("backward", 3)]
    for mode in ("swap", "recompute"):
        twins.pipe.pin(uniform_plan(twins.pipe, mode))
        for stage in range(3):
            fuse = model[3 * stage + 2]
            for fuse.direction, fuse.left in moments:
                with raises(RuntimeError, f"rank {stage}", "MemoryError: the fuse", f"layer {3 * stage + 2}") as caught:
                    twins.pipe.step(*batch(16))
                assert isinstance(caught.value.__cause__, MemoryError) == (dist.get_rank() == stage)
            fuse.direction = None
            twins.step(*batch(16), parts=4)
    model[5].direction, model[5].left = "forward", 2
    with raises(RuntimeError, "evaluate failed on rank 1"):
        twins.pipe.evaluate(*batch())
    twins.step(*batch(16), parts=4)
    twins.check()


def bad_batches(folder):
    twins = Twins(plain())
    inputs, targets = batch()
    refusals = [
        ((inputs, targets[:7]), "8 rows and the targets 7"),
        ((inputs[:0], targets[:0]), "no rows"),
        ((None, targets), "no rows"),
        (((inputs, inputs[:3]), targets), "[3, 8] rows"),
        ((inputs.numpy(), targets), "ndarray in the inputs"),
        ((twins.twin(inputs), targets), "detach them"),
    ]
    for arguments, phrase in refusals:
        with raises(ValueError, phrase):
            twins.pipe.step(*arguments)
    with raises(RuntimeError, "rank 0", "shapes cannot be multiplied", "layer 0"):
        twins.pipe.step(inputs[:, :2], targets)
    with raises(RuntimeError, "rank 2", "layer 7"):
        twins.pipe.step(inputs)
    twins.train()


def bad_layers(folder):
    def refused(layer, kind, *phrases, **options):
        with raises(kind, *phrases):
            pipeline(nn.Sequential(block(), layer, block()), **options).step(*batch())

    refused(Apply(lambda _, x: types.SimpleNamespace(x=x)), ValueError, "SimpleNamespace in the output of layer 1")
    refused(Apply(lambda _, x: x.to_sparse()), ValueError, "sparse_coo in the output of layer 1")
    refused(nn.Sequential(nn.Sigmoid(), nn.ReLU(inplace=True)), RuntimeError, "modified by an in-place operation")
    refused(nn.LazyLinear(WIDTH), ValueError, "1.weight has no values yet")
    refused(nn.Linear(WIDTH, WIDTH, device="meta"), ValueError, "1.weight has no values yet")
    refused(block(), ValueError, "returned shape (2, 6)", loss_fn=lambda output, _: output)
    stray = nn.Linear(WIDTH, WIDTH)
    refused(Apply(lambda _, x: stray(x)), ValueError, "layer 1 uses a parameter that is not the layer's own")
    refused(block(), ValueError, "layer 2 or the loss function uses", loss_fn=lambda output, _: stray(output).sum())
    skips = []
    put, take = Apply(lambda _, x: skips.append(x) or x), Apply(lambda linear, x: linear(x) + skips.pop())
    with raises(ValueError, "layer 2 uses a tensor that another layer has put aside"):
        pipeline(nn.Sequential(block(), put, take, *plain(6))).step(*batch())
    shared = nn.BatchNorm1d(WIDTH)
    with raises(ValueError, "changes in forward and other layers share it"):
        pipeline(nn.Sequential(shared, block(), shared)).step(*batch())
    picky = nn.Sequential(block(), Apply(lambda _, x: x[x > 0]), Apply(lambda _, x: x.sum()))
    with raises(ValueError, "stage 1 gave", "pad it"):
        pipeline(picky, lambda output, _: output).step(*batch(32))
    grown = pipeline(model := plain(3))
    model[1].extra = nn.Parameter(torch.ones(1))
    with raises(ValueError, "layer 1 has gained"):
        grown.step(*batch())


def bad_arguments(folder):
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    pipeline(used := plain())
    rank = dist.get_rank()
    refusals = [
        ({"layers": plain(2)}, "2 layers cannot fill 3 stages"),
        ({"layers": nn.Linear(1, 1)}, "layers is a Linear"),
        ({"layers": [block, block, 3]}, "layer 2 is a int"),
        ({"layers": [block, block, lambda: None]}, "layer 2 returned a NoneType"),
        ({"layers": Residual(*plain())}, "Residual has a forward"),
        ({"layers": used}, "another pipeline"),
        ({"layers": plain(4 + rank)}, "differ in the layers' names"),
        ({"layers": nn.Sequential(nn.Linear(1, 1 + rank), *plain(2))}, "give all ranks the same layers"),
        ({"microbatches": 0}, "microbatches is 0"),
        ({"microbatches": 4 + rank}, "differ in microbatches: 4 and 5"),
        ({"memory_limit": "8GB" if rank else None}, "memory_limit is '8GB'"),
        ({"max_grad_norm": float("nan")}, "max_grad_norm is nan"),
        ({"optimizer": adamw(block().parameters())}, "optimizer must make the optimizer"),
        ({"optimizer": lambda _: adamw(block().parameters())}, "not the layers'"),
        ({"optimizer": torch.optim.LBFGS}, "LBFGS"),
        ({"loss_fn": block()}, "loss_fn has parameters"),
        ({"mesh": init_device_mesh("cpu", (1, 3))}, "named 'pp'"),
        ({"device": "meta"}, "CPU or a CUDA GPU"),
    ]
    for options, phrase in refusals:
        with raises(ValueError, phrase):
            pipeline(**{"layers": plain()} | options)
    with raises(RuntimeError, "rank 1", "ZeroDivisionError", "building layer 1"):
        pipeline([block, lambda: 1 / 0, block])


def bad_plans(folder):
    twins = Twins(plain(3), swap_bandwidth=0)
    for modes in ([["keep"]] * 2, [["keep"], [], ["keep"] * 2], [["keep"], ["keep"], ["drop"]], ["keep"] * 3):
        with raises(ValueError, "cannot pin"):
            twins.pipe.pin(modes)
    with raises(ValueError, "different plans"):
        twins.pipe.pin([["keep" if dist.get_rank() else "recompute"]] * 3)
    with raises(ValueError, "stage 0 cannot swap"):
        twins.pipe.pin([["swap"]] * 3)
    twins.step(*batch())
    twins.check()


def ranks_in_different_calls(folder):
    twins = Twins(plain())
    arguments = batch()
    with raises(ValueError, "rank 0 is in state_dict(full=True) while rank 1 is in step"):
        twins.pipe.step(*arguments) if dist.get_rank() else twins.pipe.state_dict(full=True)
    twins.train()


def a_tied_weight_frozen_at_one_end(folder):
    pipe = pipeline(language_builders(), token_loss)
    if 0 in pipe.layers:
        pipe.layers[0].requires_grad_(False)
    with raises(ValueError, "0.weight is frozen on some ranks", "every layer that shares it"):
        pipe.step(*tokens())


def failed_moves_leave_the_old_plan(folder):
    failing = []

    class Fragile(nn.Linear):
        def __init__(self):
            super().__init__(WIDTH, WIDTH)
            self.fail_in("building")

        def fail_in(self, phase):
            if failing == [phase] and dist.get_rank() == 1:
                raise MemoryError(phase)

        def get_extra_state(self):
            self.fail_in("packing")
            return 0

        def set_extra_state(self, state):
            self.fail_in("installing")

    for builders in (None, [Fragile] * 6):
        twins = Twins(nn.Sequential(*(Fragile() for _ in range(6))), builders)
        twins.step(*batch())
        before = twins.pipe.plan
        for phase in ["packing", "installing", *(["building"] if builders else [])]:
            failing.append(phase)
            with raises(RuntimeError, "moving layers failed on rank 1", phase):
                twins.pipe.pin([["keep"], ["swap"], ["keep"] * 4])
            failing.clear()
            assert twins.pipe.plan == before
            assert list(twins.pipe.layers) == list(before.stages[dist.get_rank()].layers)
            twins.step(*batch())
        twins.train()


def a_full_or_missing_disk(folder):
    def full(*_):
        raise OSError(28, "No space left on device")

    twins = Twins(plain())
    twins.pipe.pin(uniform_plan(twins.pipe, "swap"))
    with pytest.MonkeyPatch.context() as patch:
        if dist.get_rank() == 1:
            patch.setattr(os, "pwritev", full)
        with raises(RuntimeError, "rank 1", "No space left", "set TMPDIR"):
            twins.pipe.step(*batch())
        with logged() as lines:
            pipeline(plain(), memory_limit=1 << 30).step(*batch())
        assert ["cannot swap" in line for line in lines] == [True] * (dist.get_rank() == 1)
    twins.train()


def an_exception_in_the_optimizer(folder):
    pipe = pipeline(plain())
    pipe.optimizer.register_step_pre_hook(lambda *_: 1 / (dist.get_rank() - 2) and None)
    with raises(RuntimeError, "the optimizer's step failed on rank 2"):
        pipe.step(*batch())
