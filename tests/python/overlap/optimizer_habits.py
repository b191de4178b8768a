"""Optimizers, their settings, their schedules and their state."""

import copy
import inspect
import io

import torch
from job import WIDTH, Expect, event, habit
from torch import nn, optim
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

# Settings that make every optimizer keep state and read its parameters.
SETTINGS = {"momentum": 0.9, "weight_decay": 0.05, "amsgrad": True, "centered": True, "lr_decay": 0.1, "t0": 2}
WITH_HABITS_OF_THEIR_OWN = ("Optimizer", "LBFGS", "SparseAdam", "Muon")


def use(kind, **options):
    def install(job):
        job.make_optimizer = lambda model: kind(model.parameters(), **copy.deepcopy({"lr": 0.01} | options))

    return install


def register_variants(name, kind):
    accepted = inspect.signature(kind).parameters
    settings = {key: value for key, value in SETTINGS.items() if key in accepted}
    common = name in ("SGD", "AdamW")
    mixes = "optimizer" if name in ("SGD", "Adam", "RMSprop") else False
    habit(name=name, table=common, mixes=mixes)(use(kind, **settings))
    habit(name=f"{name}_tensor_rate", full_only=not common)(use(kind, lr=torch.tensor(0.01), **settings))
    for flag in ("foreach", "fused", "maximize"):
        if flag in accepted:
            rare = flag == "maximize" and not common
            habit(name=f"{name}_{flag}", full_only=rare)(use(kind, **settings, **{flag: True}))


for name, kind in vars(optim).items():
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and name not in WITH_HABITS_OF_THEIR_OWN:
        register_variants(name, kind)

# This one changes its gradients as it steps.
habit(name="SGD_nesterov_foreach", mixes="optimizer")(use(optim.SGD, momentum=0.9, nesterov=True, foreach=True))
habit(name="SGD_without_state", mixes="optimizer")(use(optim.SGD, lr=0.1))


def add_optimizer(job, make):
    """A second optimizer, stepped and cleared after the first."""
    job.on("ready")(lambda: job.kept.update(second=make()))
    job.on("after_step")(lambda: job.kept["second"].step())
    job.on("after_zero")(lambda: job.kept["second"].zero_grad())
    job.on("end")(lambda: job.see("second optimizer", job.kept["second"].state_dict()))


@habit(tolerance=1e-3)
def muon_for_matrices(job):
    job.make_optimizer = lambda model: optim.Muon([p for p in model.parameters() if p.dim() == 2], lr=0.01)
    add_optimizer(job, lambda: optim.AdamW([p for p in job.model.parameters() if p.dim() != 2], lr=0.01))


@habit(Expect.SOME)
def two_optimizers_for_one_parameter(job):
    add_optimizer(job, lambda: optim.SGD(job.model.head.parameters(), lr=0.1, momentum=0.5, weight_decay=0.1))


@habit(Expect.HANDS_BACK)
def sparse_gradients(job):
    job.model.embed.sparse = True
    job.make_optimizer = lambda model: optim.SparseAdam(list(model.embed.parameters()), lr=0.01)
    add_optimizer(job, lambda: optim.AdamW([p for n, p in job.model.named_parameters() if "embed" not in n]))


@habit(table=True, mixes="optimizer")
def parameter_groups(job):
    """One parameter is in no group, so its gradient is never cleared by the optimizer."""

    def make(model):
        named = [(name, p) for name, p in model.named_parameters() if name != "blocks.2.down.bias"]
        matrices = {"params": [(name, p) for name, p in named if p.dim() > 1], "weight_decay": 0.2}
        vectors = {"params": [(name, p) for name, p in named if p.dim() <= 1][::-1], "lr": 0.03, "betas": (0.5, 0.9)}
        return optim.AdamW([matrices, vectors], lr=0.01, weight_decay=0)

    job.make_optimizer = make


@habit(Expect.SOME)
def add_a_group_late(job):
    job.make_optimizer = lambda model: optim.Adam(model.blocks.parameters(), lr=0.01)
    job.zero = job.model.zero_grad
    group = {"params": list(job.model.head.parameters()), "lr": 0.02}
    job.on("after_step")(lambda: job.step == 6 and job.optimizer.add_param_group(group))


@event("after_zero", Expect.ANY)
def replace_the_optimizer(job):
    job.optimizer = optim.SGD(job.model.parameters(), lr=0.01 * (job.step + 1), momentum=0.9)


@habit()
def optimizer_made_before_the_wrapper(job):
    optimizer = job.make_optimizer(job.model)
    job.make_optimizer = lambda model: optimizer


@habit()
def step_method_kept_from_the_start(job):
    job.on("ready")(lambda: setattr(job, "update", job.optimizer.step))


@event("after_step", Expect.SOME)
def step_twice(job):
    job.optimizer.step()


@event("after_zero", Expect.SOME)
def step_without_gradients(job):
    job.optimizer.step()


@habit(Expect.SOME, mixes="update")
def skip_some_steps(job):
    job.update = lambda: job.step in (1, 5, 7) or job.optimizer.step()


@habit(Expect.SOME)
def rank0_skips_a_step(job):
    job.update = lambda: (job.rank, job.step) == (0, 6) or job.optimizer.step()


@habit(Expect.SOME)
def step_that_raises(job):
    """The error comes from step() itself, and the gradients are still there for another try."""

    def update():
        (group,) = job.optimizer.param_groups
        if job.step == 6:
            group["capturable"] = True  # not on a CPU
            try:
                job.optimizer.step()
            except (AssertionError, RuntimeError) as error:
                job.see("error", str(error))
            group["capturable"] = False
        job.optimizer.step()

    job.update = update


def step_with_a_closure(job):
    def closure():
        job.optimizer.zero_grad()
        loss = job.find_gradients().detach()
        torch.distributed.all_reduce(loss)  # or the ranks' line searches would differ
        return loss / job.size

    job.take_step = lambda: job.see("result of step()", job.optimizer.step(closure))


habit(name="closure")(step_with_a_closure)


@habit(Expect.SAYS_WHY, table=True)
def lbfgs(job):
    job.steps = 5
    use(optim.LBFGS, lr=0.1, max_iter=2, history_size=3)(job)
    step_with_a_closure(job)


class NoisyNormalised(optim.Optimizer):
    """Couples its parameters, counts its calls and draws from the script's random numbers."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "calls": 0})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        group["calls"] += 1
        norm = torch.cat([p.grad.flatten() for p in group["params"]]).norm()
        for parameter in group["params"]:
            parameter -= group["lr"] * (parameter.grad / norm + 0.01 * torch.randn_like(parameter))


class ClippingAdam(optim.Adam):
    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.1)
        super().step()
        with torch.no_grad():
            self.param_groups[0]["params"][0].mul_(0.99)


habit(Expect.SAYS_WHY, name="custom_optimizer", table=True)(use(NoisyNormalised))
habit(Expect.ANY, name="subclass_of_an_optimizer")(use(ClippingAdam))


@habit(Expect.ANY)
def no_optimizer(job):
    @torch.no_grad()
    def update():
        for parameter in job.model.parameters():
            parameter -= 0.1 * parameter.grad

    job.update = update


@habit(Expect.ANY)
def master_weights(job):
    masters = []

    def make(model):
        masters.extend(p.detach().clone().requires_grad_() for p in model.parameters())
        return optim.Adam(masters, lr=0.01)

    def update():
        for master, parameter in zip(masters, job.model.parameters(), strict=True):
            master.grad = parameter.grad
        job.optimizer.step()
        for master, parameter in zip(masters, job.model.parameters(), strict=True):
            parameter.data.copy_(master)

    job.make_optimizer, job.update, job.zero = make, update, job.model.zero_grad


def shard_the_optimizer(job, **options):
    job.make_optimizer = lambda model: ZeroRedundancyOptimizer(model.parameters(), optim.Adam, lr=0.01, **options)
    job.optimizer_state = lambda: job.optimizer.optim.state_dict()


habit(Expect.ANY, name="zero_redundancy")(shard_the_optimizer)
habit(Expect.ANY, name="zero_redundancy_in_buckets")(
    lambda job: shard_the_optimizer(job, parameters_as_bucket_view=True)
)


def watch_steps(job):
    """The hooks are called once for each step, and see all of the optimizer."""

    def hook(optimizer, arguments, keywords):
        job.see("parameters", [len(group["params"]) for group in optimizer.param_groups])
        job.see("bias", [job.model.head.bias, job.model.head.bias.grad])

    return hook


@habit(Expect.ANY)
def optimizer_hooks(job):
    job.on("ready")(lambda: job.optimizer.register_step_pre_hook(watch_steps(job)))
    job.on("ready")(lambda: job.optimizer.register_step_post_hook(watch_steps(job)))


@habit(Expect.SOME)
def optimizer_hooks_added_late(job):
    job.on("after_step")(lambda: job.step == 6 and job.optimizer.register_step_post_hook(watch_steps(job)))


@habit(Expect.ANY)
def global_optimizer_hook(job):
    job.on("end")(register_optimizer_step_post_hook(watch_steps(job)).remove)


def schedule(job, make):
    job.on("ready")(lambda: job.kept.update(scheduler=make(job.optimizer)))

    @job.on("after_step")
    def advance():
        job.kept["scheduler"].step()
        job.see("rates", job.kept["scheduler"].get_last_lr())


@habit(table=True, mixes="schedule")
def falling_rate(job):
    schedule(job, lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.7))


@habit(table=True, mixes="schedule")
def cycling_rate_and_momentum(job):
    schedule(job, lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=job.steps + 1))


@habit(table=True, mixes="schedule")
def tensor_rate_changed_in_place(job):
    @job.on("ready")
    def make_rates_tensors():
        for group in job.optimizer.param_groups:
            group["lr"], group["foreach"] = torch.tensor(group["lr"], dtype=torch.float64), False

    job.on("after_step")(lambda: [group["lr"].mul_(0.7) for group in job.optimizer.param_groups])


@habit()
def settings_changed_in_place(job):
    use(optim.Adam, betas=(torch.tensor(0.9), torch.tensor(0.99)))(job)

    @job.on("after_step")
    def change():
        (group,) = job.optimizer.param_groups
        group["betas"][0].mul_(0.9)
        group["weight_decay"] = 0.01 * job.step


@event("after_step", Expect.SOME, alone=True, mixes=True)
def read_optimizer_state(job):
    job.see("entries", len(job.optimizer.state))
    job.see("state", job.optimizer.state.get(job.model.head.weight))


@event("after_step", Expect.SOME)
def edit_optimizer_state(job):
    job.optimizer.state[job.model.head.weight]["exp_avg"].zero_()
    job.optimizer.state[job.model.head.bias]["exp_avg"] = torch.zeros_like(job.model.head.bias)
    del job.optimizer.state[job.model.norm.weight]


@event("after_step", Expect.ANY)
def reset_optimizer_state(job):
    if job.step % 2:
        job.optimizer.state.clear()
    else:
        job.optimizer.state = type(optim.SGD([torch.zeros(WIDTH)]).state)(dict)


@event("after_step", alone=True, table=True, mixes=True)
def save_the_optimizer(job):
    file = io.BytesIO()
    torch.save(job.optimizer.state_dict(), file)
    job.see("saved", torch.load(io.BytesIO(file.getvalue()), weights_only=True))


@event("after_step", Expect.SOME, table=True, mixes=True)
def load_the_optimizer(job):
    if "optimizer" not in job.kept:
        job.kept["optimizer"] = copy.deepcopy(job.optimizer.state_dict())
    job.optimizer.load_state_dict(copy.deepcopy(job.kept["optimizer"]))
