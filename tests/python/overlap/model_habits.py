"""Shapes of model: shared, unused and frozen parameters, buffers, layouts and data types."""

import ctypes
import time

import numpy as np
import torch
from job import LATE_STEPS, WIDTH, WORDS, Block, Expect, Net, habit
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def insert(job, module):
    job.model.blocks.append(module.double())
    return module


@habit(table=True, mixes=True)
def tied_embedding(job):
    job.model.head.weight = job.model.embed.weight


@habit(table=True, mixes="graph")
def module_called_twice(job):
    job.model.blocks.append(job.model.blocks[0])


class Attention(nn.Module):
    """nn.MultiheadAttention reads the weights of its out_proj without calling it."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 1, batch_first=True, dropout=0.1)

    def forward(self, x):
        return x + self.attention(x, x, x, need_weights=False)[0]


@habit(table=True, mixes=True)
def attention(job):
    insert(job, Attention())


@habit(table=True, mixes=True)
def parameter_read_before_its_module_runs(job):
    job.model.embed.register_forward_hook(lambda module, inputs, x: x * torch.cos(job.model.norm.bias))


@habit(Expect.SOME)
def parameter_read_early_only_after_the_warm_up(job):
    def add(module, inputs, x):
        return x + job.model.head.weight[:5] if job.step in LATE_STEPS else x

    job.model.embed.register_forward_hook(add)


@habit()
def parameters_read_by_the_loss(job):
    loss = job.loss
    job.loss = lambda number: 0.01 * sum(p.square().sum() for p in job.model.parameters()) + loss(number)


@habit(Expect.SOME)
def layers_change_order(job):
    def reverse():
        job.model.blocks = nn.ModuleList(reversed(job.model.blocks))

    job.on("after_zero")(lambda: job.step in LATE_STEPS and reverse())


class Optional(Block):
    used = True

    def forward(self, x):
        return super().forward(x) if self.used else x


def use_when(job, due, find_unused=True):
    block = insert(job, Optional())
    job.ddp_options["find_unused_parameters"] = find_unused
    job.on("before_forward")(lambda: setattr(block, "used", due(job.step, job.rank)))
    return block


@habit(table=True, mixes="graph")
def unused_everywhere(job):
    use_when(job, lambda step, rank: False)


@habit(table=True, mixes="graph")
def unused_on_some_ranks(job):
    use_when(job, lambda step, rank: rank == step % job.size)


@habit(table=True, mixes="graph")
def unused_in_some_steps(job):
    block = use_when(job, lambda step, rank: step not in LATE_STEPS)
    job.on("after_backward")(lambda: job.see("has no gradient", block.up.weight.grad is None))


@habit(table=True, mixes="graph")
def first_used_after_the_warm_up(job):
    use_when(job, lambda step, rank: step in LATE_STEPS and rank == 1)


@habit()
def used_only_without_sync(job):
    block = use_when(job, lambda step, rank: rank == 0)
    job.micro_batches, job.no_sync = 2, True
    job.on("after_forward")(lambda: setattr(block, "used", False))


def forget_to_find_unused(job, first_step):
    """DDP notices at the next forward that a parameter got no gradient."""
    use_when(job, lambda step, rank: step < first_step, find_unused=False)
    job.steps = first_step + 1
    # What that broken step leaves in the gradients depends on DDP's buckets.
    job.update = lambda: job.step == first_step or job.optimizer.step()

    @job.on("end")
    def go_on():
        try:
            job.loss()
        except RuntimeError as error:
            job.see("names the cure", "find_unused_parameters" in str(error))
        else:
            raise AssertionError("a parameter got no gradient, and no error said so")


habit(Expect.ANY, name="unused_by_mistake_at_once", fresh=True)(lambda job: forget_to_find_unused(job, 0))
habit(Expect.SOME, name="unused_by_mistake_late", fresh=True)(lambda job: forget_to_find_unused(job, 6))


@habit(Expect.SOME)
def graph_outlives_a_step(job):
    """Autograd refuses a graph whose weights have been updated since."""
    job.on("after_backward")(lambda: job.step == 6 and job.kept.update(stale=job.loss(7, job.model)))

    @job.on("after_zero")
    def go_back():
        try:
            if job.step == 6:
                torch.autograd.grad(job.kept.pop("stale"), job.model.embed.weight)
        except RuntimeError as error:
            job.see("refused", "modified by an inplace operation" in str(error))


@habit(mixes=True)
def frozen_layer(job):
    job.model.blocks[1].requires_grad_(False)


@habit()
def layer_unfrozen_late(job):
    """DDP knows nothing of it, so each rank trains it alone."""
    job.model.blocks[1].requires_grad_(False)
    job.on("after_step")(lambda: job.model.blocks[1].requires_grad_(job.step >= 5))


@habit()
def layer_frozen_for_a_while(job):
    job.ddp_options["find_unused_parameters"] = True
    job.on("after_step")(lambda: job.model.blocks[1].requires_grad_(job.step not in (5, 6)))


class Recomputed(Block):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=self.reentrant)


@habit(table=True, mixes="graph")
def reentrant_checkpoint(job):
    insert(job, Recomputed(True))


@habit(table=True, mixes=True)
def non_reentrant_checkpoint(job):
    insert(job, Recomputed(False))


@habit()
def everything_in_reentrant_checkpoints(job):
    """The first and the last gradients both come from nested backward passes."""
    job.model.embed.requires_grad_(False)
    job.model.embed.register_forward_hook(lambda module, inputs, x: x.requires_grad_())
    for module in (*job.model.blocks, job.model.head):
        module.forward = lambda x, forward=module.forward: checkpoint(forward, x, use_reentrant=True)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(WIDTH)
        self.register_buffer("shift", torch.randn(WIDTH))
        self.register_buffer("mask", torch.rand(WIDTH) > 0.2)

    def forward(self, x):
        # Training reads the running mean too, so that the losses show a buffer that came late or not at all.
        x = x + self.shift * self.mask * self.norm.running_mean.clone()
        return self.norm(x.transpose(1, 2)).transpose(1, 2)


@habit(mixes="buffers")
def batch_norm(job):
    insert(job, Normalised())


@habit(mixes="buffers")
def buffers_read_at_each_stage(job):
    insert(job, Normalised())
    for stage in ("after_forward", "after_backward", "after_step"):
        job.on(stage)(lambda: job.see("buffers", dict(job.model.named_buffers())))


def change_buffers(job, rank):
    module = insert(job, Normalised())

    @job.on("after_zero")
    def change():
        if job.rank == rank and job.step == 5:
            module.shift.add_(1)
        if job.rank == rank and job.step == 6:
            module.norm.running_mean.data.fill_(2)
        if job.rank == rank and job.step == 7:
            module.shift = module.shift * 3


habit(name="buffers_changed_by_rank0", mixes="buffers")(lambda job: change_buffers(job, 0))
habit(name="buffers_changed_by_rank1", mixes="buffers")(lambda job: change_buffers(job, 1))


@habit(Expect.SOME)
def buffers_changed_by_a_forward_on_rank0(job):
    insert(job, Normalised())
    forward = torch.no_grad()(lambda: job.loss(7, job.model))
    job.on("after_step")(lambda: job.rank == 0 and job.step in LATE_STEPS and forward())


@habit()
def buffers_not_broadcast(job):
    insert(job, Normalised())
    job.ddp_options["broadcast_buffers"] = False


class Convolved(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen = nn.Conv2d(1, 5, 3, padding=1)
        self.mix = nn.Conv2d(5, 7, 3, padding=1)
        self.narrow = nn.Conv2d(7, 1, 1)

    def forward(self, x):
        return x + self.narrow(torch.tanh(self.mix(self.widen(x[:, None]))))[:, 0]


@habit(mixes=True)
def channels_last(job):
    convolved = insert(job, Convolved()).to(memory_format=torch.channels_last)
    job.on("after_backward")(lambda: job.see("strides", convolved.mix.weight.grad.stride()))


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.scalar = nn.Parameter(torch.tensor(0.9))
        self.empty = nn.Parameter(torch.zeros(0, 3))
        self.transposed = nn.Parameter(torch.randn(7, WIDTH).t() / 5)
        self.listed = nn.ParameterList([torch.randn(7, WIDTH) / 5])

    def forward(self, x):
        return x * self.scalar + self.empty.sum() + x @ self.transposed @ self.listed[0]


@habit(mixes=True)
def odd_parameters(job):
    insert(job, Odd())


@habit(Expect.SOME)
def parameters_that_share_a_storage(job):
    block = job.model.blocks[1]
    flat = nn.utils.parameters_to_vector(block.parameters()).detach()
    nn.utils.vector_to_parameters(flat, block.parameters())
    job.on("after_step")(lambda: job.see("flat", flat))


@habit(Expect.SOME)
def parameter_with_gaps(job):
    job.model.head.bias = nn.Parameter(torch.randn(WORDS, 2, dtype=torch.float64)[:, 0])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, x):
        return self.cells(x)[0]


@habit()
def recurrent_layer(job):
    insert(job, Recurrent())


@habit()
def parametrized_weights(job):
    nn.utils.parametrizations.weight_norm(job.model.blocks[0].up)
    nn.utils.parametrizations.spectral_norm(job.model.blocks[1].up)
    nn.utils.spectral_norm(job.model.blocks[2].up)


@habit()
def forward_changes_weights(job):
    job.model.embed.max_norm = 4.0


class Cast(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(WIDTH, dtype=dtype) / 4)

    def forward(self, x):
        return x + (x.to(self.gain.dtype) * self.gain).real.to(x.dtype)


def mix_types(job, *dtypes):
    job.model.blocks.extend(Cast(dtype) for dtype in dtypes)
    job.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    # Large enough for no half-precision gradient to be subnormal, where halving it would round.
    job.backward = lambda loss: (loss * 4096).backward()
    job.on("ready")(lambda: job.optimizer.param_groups[0].update(lr=0.25 / 4096))


habit(name="mixed_types", table=True, tolerance=2e-2)(
    lambda job: mix_types(job, torch.float32, torch.bfloat16, torch.float16)
)
habit(Expect.ANY, name="complex_parameter")(lambda job: mix_types(job, torch.complex128))


def convert(job, dtype):
    job.on("built")(lambda: job.model.to(dtype))
    job.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)


habit(name="float32", table=True, tolerance=1e-5)(lambda job: convert(job, torch.float32))
habit(name="bfloat16", table=True, tolerance=5e-2)(lambda job: convert(job, torch.bfloat16))


@habit(tolerance=2e-2)
def autocast(job):
    convert(job, torch.float32)
    job.forward_context = lambda: torch.autocast("cpu", torch.bfloat16)


@habit(tolerance=2e-2)
def autocast_around_an_update_that_multiplies_matrices(job):
    """An update that is applied within the forward pass must not feel its autocast."""
    autocast(job)
    job.make_optimizer = lambda model: torch.optim.Adafactor(model.parameters(), lr=0.01)


def at_address(address, count):
    return torch.from_numpy(np.ctypeslib.as_array((ctypes.c_double * count).from_address(address)).copy())


class FusedScale(torch.autograd.Function):
    """Reads its weight as a compiled extension does, behind PyTorch's back."""

    @staticmethod
    def forward(context, x, weight, address):
        context.x, context.weight = x, at_address(address or weight.data_ptr(), WIDTH)
        return x * context.weight

    @staticmethod
    def backward(context, slope):
        return slope * context.weight, (slope * context.x).sum((0, 1)), None


class Fused(nn.Module):
    def __init__(self, keep_address):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH, dtype=torch.float64))
        self.address = self.weight.data_ptr() if keep_address else None

    def forward(self, x):
        return FusedScale.apply(x, self.weight, self.address)


habit(name="fused_function")(lambda job: insert(job, Fused(keep_address=False)))
habit(name="fused_function_with_a_kept_address")(lambda job: insert(job, Fused(keep_address=True)))


@habit(Expect.SOME)
def fused_function_outside_the_module(job):
    weight = job.model.norm.weight
    address = weight.data_ptr()
    job.model.embed.register_forward_hook(lambda module, inputs, x: FusedScale.apply(x, weight, address))


class Waiting(Block):
    """Takes time as a layer on an accelerator does, which gives the planner something to hide transfers behind."""

    def forward(self, x):
        time.sleep(0.004)
        x = super().forward(x)
        x.register_hook(lambda slope: time.sleep(0.008))
        return x


@habit()
def large_layers(job):
    job.model.blocks.extend(Waiting(hidden) for hidden in (1009, 53, 401))


@habit()
def rank1_lags(job):
    for stage in ("after_forward", "after_backward"):
        job.on(stage)(lambda: time.sleep(0.02 * (job.rank == 1)))


@habit(Expect.SOME)
def generator_and_critic(job):
    """The critic is stepped twice as often, and gets gradients from the generator's loss that are then thrown away."""

    @job.on("ready")
    def add_critic():
        critic = nn.Sequential(nn.Linear(WORDS, WIDTH), Block(), nn.Linear(WIDTH, 1)).double()
        job.critic = job.wrap(critic)
        job.critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=0.003)

    def take_step():
        for number in range(2):
            words, targets = job.batch(number)
            made = job.ddp(words) if number else torch.no_grad()(job.ddp)(words)
            job.critic_optimizer.zero_grad()
            functional.softplus(-job.critic(functional.one_hot(targets, WORDS).double())).mean().backward()
            functional.softplus(job.critic(made.detach())).mean().backward()
            job.critic_optimizer.step()
        job.optimizer.zero_grad()
        loss = functional.softplus(-job.critic(made)).mean()
        loss.backward()
        job.optimizer.step()
        job.see("loss", loss)

    job.take_step = take_step
    job.on("end")(lambda: job.see("critic", [job.critic.state_dict(), job.critic_optimizer.state_dict()]))


@habit()
def two_models_with_one_optimizer(job):
    def make(model):
        job.other = job.wrap(Net())
        return torch.optim.AdamW([*model.parameters(), *job.other.parameters()], lr=0.01)

    loss = job.loss
    job.make_optimizer, job.loss = make, lambda number: loss(number) * loss(number, job.other)
    parameters = lambda: job.optimizer.param_groups[0]["params"]  # noqa: E731
    job.on("after_backward")(lambda: job.see("norm", nn.utils.clip_grad_norm_(parameters(), 0.3)))
    job.on("end")(lambda: job.see("other", job.other.state_dict()))
