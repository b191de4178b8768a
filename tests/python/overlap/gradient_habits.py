"""What scripts do with gradients: clip, scale, accumulate, read, edit and clear them."""

import contextlib

import torch
import torch.distributed as dist
from job import WARM_UP, Expect, event, habit
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

SMALL_NORM = 0.3  # every step's gradient is longer


@habit(name="plain", table=True)
def nothing_special(job):
    pass


@event("after_backward", table=True, mixes=True)
def clip_norm(job):
    job.see("norm", clip_grad_norm_(job.ddp.parameters(), SMALL_NORM))


@event("after_backward", mixes=True)
def clip_norm_that_is_never_reached(job):
    job.see("norm", clip_grad_norm_(job.ddp.parameters(), 1e3, foreach=True).item())


@event("after_backward", Expect.ANY, mixes=True)
def clip_other_norms(job):
    kind = (1, float("inf"), 3, 0.5)[job.step % 4]
    job.see("norm", clip_grad_norm_(job.model.parameters(), 0.01, norm_type=kind, foreach=False))


@event("after_backward", mixes=True)
def clip_each_part(job):
    job.see("norms", [clip_grad_norm_(part.parameters(), 0.1) for part in (job.model.head, job.model.blocks[1])])
    job.see("norm", clip_grad_norm_(job.model.parameters(), 0.2))


@event("after_backward", Expect.ANY, table=True, mixes=True)
def clip_value(job):
    clip_grad_value_(job.model.parameters(), 0.005)


@event("after_backward", Expect.ANY, mixes=True)
def clip_by_hand(job):
    gradients = [p.grad.data for p in job.model.parameters() if p.grad is not None]
    norm = sum(gradient.norm(2).item() ** 2 for gradient in gradients) ** 0.5
    job.see("norm", norm)
    for gradient in gradients:
        gradient.mul_(SMALL_NORM / norm)


@event("after_backward", mixes=True)
def clip_in_two_calls(job):
    norm = nn.utils.get_total_norm([p.grad for p in job.model.parameters() if p.grad is not None])
    nn.utils.clip_grads_with_norm_(job.model.parameters(), SMALL_NORM, norm)
    job.see("norm", norm)


@event("after_backward", Expect.ANY, alone=True, mixes=True)
def log_norms(job):
    job.see("norms", [p.grad.norm() for p in job.model.parameters() if p.grad is not None])
    job.see("norm", clip_grad_norm_(job.model.parameters(), float("inf")))


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2, dtype=torch.float64))

    def forward(self, slope):
        return self.weight @ slope


@habit(Expect.SOME, table=True, sizes=(2,))
def clip_known_vector(job):
    """The mean of (6, 0) and (0, 8) is 5 long. Clipping per rank would give (0.95, 0.95), and no clip (0.7, 0.6)."""
    job.model, job.steps = Pair(), WARM_UP + 3
    job.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.1)
    slope = torch.tensor([(6, 0), (0, 8)][job.rank], dtype=torch.float64)
    job.loss = lambda number: job.ddp(slope * (job.step == job.steps - 1))
    job.on("after_backward")(lambda: job.see("norm", clip_grad_norm_(job.ddp.parameters(), 1)))
    expected = torch.tensor([0.94, 0.92], dtype=torch.float64)
    job.on("end")(lambda: torch.testing.assert_close(job.model.weight.detach(), expected, rtol=0, atol=1e-7))


def overflow_on_one_rank(job, steps):
    """One element of one rank's gradient overflows, in a part of the model that changes with the step."""

    def spoil(gradient, place):
        if job.step in steps and job.step % 2 == place and job.rank == job.step % job.size:
            gradient = gradient.clone()
            gradient.view(-1)[-place] = float("inf")
        return gradient

    job.model.head.bias.register_hook(lambda gradient: spoil(gradient, 0))
    job.model.blocks[0].up.weight.register_hook(lambda gradient: spoil(gradient, 1))


def scale(job, unscale):
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
    overflow_on_one_rank(job, (1, 6, 7))
    job.backward = lambda loss: scaler.scale(loss).backward()
    if unscale:
        job.on("unscale")(lambda: scaler.unscale_(job.optimizer))

    def update():
        scaler.step(job.optimizer)
        scaler.update()
        job.see("scaler", scaler.state_dict())

    job.update = update


@habit(Expect.SOME, table=True, mixes="update")
def scaler(job):
    scale(job, unscale=False)


@habit(Expect.SOME, table=True, mixes="update")
def scaler_unscaled_first(job):
    scale(job, unscale=True)


@habit(Expect.ANY)
def scaler_with_fused_optimizer(job):
    job.make_optimizer = lambda model: torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    scale(job, unscale=False)


@habit(Expect.SOME)
def skip_steps_whose_norm_is_not_finite(job):
    overflow_on_one_rank(job, (6, 7))

    def update():
        try:
            clip_grad_norm_(job.model.parameters(), SMALL_NORM, error_if_nonfinite=True)
        except RuntimeError as error:
            job.see("error", str(error))
        else:
            job.optimizer.step()

    job.update = update


@habit(table=True, mixes="batches")
def accumulate_without_sync(job):
    job.micro_batches, job.no_sync = 3, True


@habit(table=True, mixes="batches")
def accumulate_with_sync(job):
    job.micro_batches = 2


@habit(mixes="batches")
def accumulate_irregularly(job):
    @job.on("before_forward")
    def choose():
        job.micro_batches, job.no_sync = (1, 1, 1, 1, 1, 3, 2, 1, 2, 3)[job.step], job.step % 2 == 0


@habit(Expect.ANY)
def step_on_local_gradients(job):
    find_gradients = job.find_gradients

    def find_some_locally():
        with job.ddp.no_sync() if job.step in (6, 7) else contextlib.nullcontext():
            find_gradients()

    job.find_gradients = find_some_locally


@event("before_forward", Expect.ANY)
def read_local_gradients(job):
    with job.ddp.no_sync():
        job.loss(7).backward()
    job.see("gradients", job.gradients())


@event("after_backward", Expect.ANY)
def backward_past_the_wrapper(job):
    job.loss(7, job.model).backward()


@habit()
def two_forwards_for_one_backward(job):
    loss = job.loss
    job.loss = lambda number: loss(number) + loss(number + 50)


@habit(Expect.ANY)
def two_backwards_for_one_forward(job):
    def backward(loss):
        if job.step > 5:
            loss.backward(retain_graph=True)
        (loss * 0.5).backward()

    job.backward = backward


@habit()
def gradient_penalty(job):
    job.model.embed.register_forward_hook(lambda module, inputs, output: job.kept.update(embedded=output))

    def backward(loss):
        (slope,) = torch.autograd.grad(loss, job.kept.pop("embedded"), create_graph=True)
        (loss + 10 * slope.square().sum()).backward()

    job.backward = backward


@event("after_zero", Expect.SOME, alone=True)
def ask_autograd_for_gradients(job):
    job.see("slopes", torch.autograd.grad(job.loss(7, job.model), list(job.model.head.parameters())))


@habit(Expect.SOME)
def gradient_hooks(job):
    job.model.head.weight.register_hook(lambda gradient: gradient * (1 + job.rank))
    job.model.norm.bias.register_post_accumulate_grad_hook(lambda p: job.see("local gradient", p.grad))

    def halve(parameter):
        parameter.grad.mul_(0.5)

    job.on("ready")(lambda: job.model.blocks[1].up.weight.register_post_accumulate_grad_hook(halve))


@event("after_backward", Expect.ANY, alone=True, table=True, mixes=True)
def read_gradients(job):
    job.see("gradients", job.gradients())


@event("after_backward", Expect.SOME, mixes=True)
def read_one_gradient(job):
    job.see("gradient", job.model.head.weight.grad.tolist()[3])


@event("after_step", Expect.ANY, alone=True, table=True, mixes=True)
def read_gradients_after_the_step(job):
    job.see("gradients", job.gradients())


@event("after_zero", Expect.SOME, mixes=True)
def read_cleared_gradients(job):
    job.see("gradients", job.gradients())


@event("after_backward", Expect.ANY)
def read_clipped_gradients(job):
    clip_grad_norm_(job.model.parameters(), SMALL_NORM)
    job.see("gradients", job.gradients())


@event("after_backward")
def describe_gradients(job):
    gradients = job.gradients().values()
    job.see("kinds", [(g.shape, g.stride(), str(g.dtype), g.is_sparse, g.requires_grad) for g in gradients])


@event("after_backward", Expect.ANY, table=True, mixes=True)
def edit_gradients(job):
    job.model.head.weight.grad[3] = 0
    job.model.head.bias.grad.data.add_(0.01)
    job.model.norm.weight.grad = job.model.norm.weight.grad * -2
    job.model.norm.bias.grad = None
    job.model.blocks[0].up.bias.grad.numpy()[:5] = 0.02


@event("after_backward", Expect.ANY)
def replace_a_gradients_data(job):
    """Not for mixes: with gradient_as_bucket_view, this cuts DDP's own view off from its bucket."""
    job.model.head.bias.grad.data = torch.full_like(job.model.head.bias, 0.03)


@event("after_backward", Expect.ANY, mixes=True)
def divide_gradients(job):
    for parameter in job.model.parameters():
        if parameter.grad is not None:
            parameter.grad /= job.step + 2


@event("after_backward", Expect.ANY)
def edit_gradients_differently_on_each_rank(job):
    job.model.head.weight.grad.mul_(job.rank - 0.5)
    job.see("norm", clip_grad_norm_(job.model.parameters(), SMALL_NORM))


@event("after_step", Expect.ANY, mixes=True)
def edit_gradients_after_the_step(job):
    for gradient in filter(torch.is_tensor, job.gradients().values()):
        gradient.fill_(0.001)


@event("after_backward", Expect.ANY)
def send_a_gradient(job):
    dist.all_reduce(job.model.head.weight.grad)


@event("after_backward", Expect.ANY)
def discard_a_backward(job):
    job.optimizer.zero_grad(set_to_none=job.step % 2 == 0)
    job.loss(7).backward()


def clear(owner, stage, set_to_none):
    def install(job):
        def zero():
            getattr(job, owner).zero_grad(set_to_none=set_to_none)

        job.zero = zero if stage == "after_step" else lambda: None
        if stage != "after_step":
            job.on(stage)(zero)

    name = f"{owner}_{'drops' if set_to_none else 'zeroes'}_gradients_{stage}"
    habit(name=name, table=True, mixes="zero")(install)


for owner in ("optimizer", "ddp"):
    for stage in ("after_step", "before_forward", "after_forward"):
        for set_to_none in (True, False):
            clear(owner, stage, set_to_none)


@habit(Expect.SOME, mixes="zero")
def clear_gradients_by_hand(job):
    def zero():
        for number, parameter in enumerate(job.model.parameters()):
            if (number + job.step) % 2 or parameter.grad is None:
                parameter.grad = None
            else:
                parameter.grad.data.zero_()

    job.zero = zero


@habit(Expect.ANY)
def never_clear_gradients(job):
    job.zero = lambda: None


@habit(Expect.SOME)
def sometimes_forget_to_clear(job):
    job.zero = lambda: job.step in (5, 7, 8) or job.optimizer.zero_grad()
