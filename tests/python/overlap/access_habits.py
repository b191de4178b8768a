"""Ways of reading and writing weights between steps, when their updates may be pending."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as distributed_checkpoint
from job import WIDTH, Expect, Net, event, habit
from model_habits import at_address
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import sennit


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@event("after_step", alone=True, table=True, mixes=True)
def save_the_model(job):
    job.see("saved", saved_and_loaded(job.ddp.state_dict(), weights_only=True))


@event("after_step", mixes=True)
def save_one_layer(job):
    job.see("saved", saved_and_loaded(job.model.head.state_dict(keep_vars=True), weights_only=True))


@event("after_step", table=True, mixes=True)
def load_the_model(job):
    if "weights" not in job.kept:
        job.kept["weights"] = {name: p.detach().clone() for name, p in job.model.named_parameters()}
    job.model.load_state_dict(job.kept["weights"], strict=False)


@habit(Expect.SOME)
def distributed_checkpoints(job):
    @job.on("after_zero")
    def save_or_load():
        if job.step in (5, 7):
            state = dict(zip(("model", "optimizer"), get_state_dict(job.ddp, job.optimizer), strict=True))
            move = distributed_checkpoint.save if job.step == 5 else distributed_checkpoint.load
            move(state, checkpoint_id=job.folder / "checkpoint")
            set_state_dict(job.ddp, job.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])


def train_a_copy(job, model, optimizer):
    """A copy is an ordinary model, and has nothing more to do with the original."""
    optimizer.zero_grad()
    job.loss(7, model).backward()
    optimizer.step()
    job.see("copy", [model.state_dict(), optimizer.state_dict(), [type(p).__name__ for p in model.parameters()]])


@event("after_step", Expect.SOME, alone=True)
def deep_copy(job):
    train_a_copy(job, *copy.deepcopy((job.model, job.optimizer)))


@event("after_step", Expect.SOME)
def pickle_the_optimizer_first(job):
    data = pickle.dumps((job.optimizer, job.model))
    job.see("needs sennit to load", b"sennit" in data)
    train_a_copy(job, *reversed(pickle.loads(data)))


@event("after_step", Expect.SOME)
def copy_the_wrapper(job):
    both = (job.ddp, job.optimizer)
    job.see("needs sennit to load", b"sennit" in pickle.dumps(both))
    train_a_copy(job, *(copy.deepcopy(both) if job.step % 2 else saved_and_loaded(both, weights_only=False)))


@event("after_step", alone=True, table=True, mixes=True)
def moving_average(job):
    if "average" not in job.kept:
        job.kept["average"] = [p.detach().clone() for p in job.model.parameters()]
        job.on("end")(lambda: job.see("average", job.kept["average"]))
    for average, parameter in zip(job.kept["average"], job.model.parameters(), strict=True):
        average.lerp_(parameter.data, 0.3)


@habit(table=True)
def averaged_model(job):
    job.on("ready")(lambda: job.kept.update(averaged=AveragedModel(job.model, multi_avg_fn=get_ema_multi_avg_fn(0.7))))
    job.on("after_step")(lambda: job.kept["averaged"].update_parameters(job.model))
    job.on("end")(lambda: job.see("average", job.kept["averaged"].state_dict()))


@habit(table=True)
def moving_average_by_callback(job):
    averages = {}
    job.on("built")(lambda: averages.update({p: torch.zeros_like(p) for p in job.model.parameters()}))

    def blend(parameters):
        for parameter in parameters:
            averages[parameter].lerp_(parameter.detach(), 0.3)

    if job.overlapped:
        job.on("wrapped")(lambda: sennit.after_update(job.ddp, blend))
        job.on("end")(sennit.flush)
    else:
        job.on("after_step")(lambda: blend(averages))
    job.on("end")(lambda: job.see("average", list(averages.values())))


@event("after_step", alone=True, mixes=True)
def flush(job):
    if job.overlapped:
        sennit.flush()
        assert sennit.report(job.ddp)["pending_updates"] == 0, "updates are pending after flush()"


def evaluate_with(job, model, mode):
    job.model.eval()
    with mode():
        job.see("evaluation", [job.loss(number, model) for number in (7, 8)])
    job.model.train()


@event("after_step", table=True, mixes=True)
def evaluate(job):
    evaluate_with(job, job.ddp, torch.no_grad)


@event("after_zero", alone=True, table=True, mixes=True)
def evaluate_the_module(job):
    evaluate_with(job, job.model, torch.inference_mode)


@event("after_zero", table=True)
def evaluate_with_gradients_on(job):
    evaluate_with(job, job.ddp, torch.enable_grad)


@event("after_zero", alone=True)
def evaluate_the_wrapper(job):
    """DDP lets one rank do this if the model has no buffers."""
    evaluate_with(job, job.ddp, torch.no_grad)


@event("after_backward", mixes=True)
def evaluate_before_the_step(job):
    evaluate_with(job, job.ddp, torch.no_grad)


@habit(table=True, mixes=True)
def evaluate_after_the_last_step(job):
    job.on("end")(lambda: evaluate_with(job, job.ddp, torch.no_grad))


@event("after_step")
def call_one_layer(job):
    job.see("scores", job.model.head.forward(torch.ones(WIDTH, dtype=torch.float64)))


@event("after_step")
def call_functionally(job):
    def score(weights, words):
        return torch.func.functional_call(job.model, weights, (words,)).square().mean()

    slopes = torch.func.vmap(torch.func.grad(score), (None, 0))(dict(job.model.named_parameters()), job.batch()[0])
    job.see("slopes", slopes["norm.bias"])


READERS = {
    "tensor": torch.tensor,
    "as_tensor": lambda p: torch.as_tensor(p, dtype=torch.float32),
    "new_tensor": lambda p: torch.ones(1).new_tensor(p),
    "constructor": lambda p: torch.DoubleTensor(p),
    "parameter": nn.Parameter,
    "print": lambda p: f"{p}",
    "tolist": lambda p: p.tolist(),
    "numpy": lambda p: p.numpy(force=True),
    "dlpack": lambda p: np.from_dlpack(p.data),
    "capsule": lambda p: torch.from_dlpack(torch.to_dlpack(p)),
    "asarray": lambda p: torch.asarray(p, copy=True, requires_grad=False),
    "subclass": lambda p: p.as_subclass(torch.Tensor),
    "variable": torch.autograd.Variable,
    "equal": lambda p: torch.equal(p, p.clone()),
    "shared_memory": lambda p: p.share_memory_(),
    "pickle": lambda p: pickle.loads(pickle.dumps(p)),
    "deep_copy": copy.deepcopy,
    "address": lambda p: at_address(p.data_ptr(), p.numel()),
    "storage": lambda p: torch.tensor([], dtype=p.dtype).set_(p.untyped_storage()),
    "copy": copy.copy,
    "copy_into": lambda p: torch.empty(p.shape, dtype=p.dtype).copy_(p),
    "assign_data": lambda p: setattr(other := torch.zeros(1, dtype=p.dtype), "data", p) or other,
    "foreach": lambda p: torch._foreach_mul([p], 2),
    "keyword": lambda p: torch.add(torch.zeros(()), other=p),
    "operator": lambda p: torch.ops.aten.neg.default(p),
    "thread": lambda p: in_a_thread(p.sum),
}


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def register_reader(name, read):
    @habit(Expect.SOME, name=f"read_by_{name}")
    def install(job):
        job.on("after_step")(lambda: job.step >= 5 and job.see("bias", read(job.model.head.bias)))

    @habit(Expect.SOME, name=f"read_a_gradient_by_{name}", full_only=name not in ("print", "capsule", "deep_copy"))
    def install_for_gradient(job):
        job.on("after_backward")(lambda: job.step >= 5 and job.see("gradient", read(job.model.head.bias.grad)))


for name, read in READERS.items():
    register_reader(name, read)


@event("after_step")
def describe_parameters(job):
    parameters = list(job.model.parameters())
    job.see("kinds", [(type(p) is nn.Parameter, p.is_leaf, p.requires_grad, p.shape) for p in parameters])
    job.see("identities", [p is q for p, q in zip(parameters, job.optimizer.param_groups[0]["params"], strict=True)])


@event("after_step")
def read_from_many_threads(job):
    with ThreadPoolExecutor(4) as pool:
        job.see("sums", list(pool.map(torch.sum, [p for p in job.model.parameters() for _ in range(3)])))


@habit()
def each_step_in_another_thread(job):
    take_step = job.take_step
    job.take_step = lambda: in_a_thread(take_step)


@habit(Expect.SOME)
def read_by_a_forked_loader(job):
    @job.on("after_step")
    def load():
        if job.step in (5, 7) and (job.rank == 0 or job.step == 5):
            read = lambda _: job.model.head.bias.tolist()  # noqa: E731
            loader = DataLoader([0], num_workers=1, collate_fn=read, multiprocessing_context="fork", timeout=30)
            job.see("loaded", list(loader))


@event("after_step", mixes=True)
def clamp_weights(job):
    for parameter in job.model.parameters():
        parameter.data.clamp_(-0.15, 0.15)


@event("after_step", mixes=True)
def overwrite_weights(job):
    nn.init.constant_(job.model.head.bias, 0.1)
    job.model.norm.weight.data = torch.full((WIDTH,), 0.9, dtype=torch.float64)
    with torch.no_grad():
        torch.mul(torch.ones(WIDTH, dtype=torch.float64), 0.2, out=job.model.norm.bias)


@event("after_backward", Expect.SOME, mixes=True)
def decay_weights_before_the_step(job):
    for parameter in job.model.parameters():
        parameter.data.mul_(0.98)


@event("after_step")
def change_weights_on_each_rank(job):
    with torch.no_grad():
        job.model.head.weight[job.rank] += 0.1


@event("after_step")
def move_the_model(job):
    job.model.to("cpu", torch.float64)


@event("after_step")
def send_weights(job):
    dist.broadcast(job.model.head.bias, 1)
    dist.all_reduce(job.model.norm.bias.data)


@event("after_step")
def copy_weights_to_another_model(job):
    other = Net()
    with torch.no_grad():
        torch._foreach_copy_(list(other.parameters()), list(job.model.parameters()))
    job.see("loss of the other", job.loss(7, other))


# Each makes something that shares memory with a tensor that the update will change.
ALIASES = {
    "data": lambda job: job.model.head.weight.data,
    "numpy": lambda job: job.model.head.weight.detach().numpy(),
    "view": lambda job: job.model.head.weight[3:5],
    "storage": lambda job: job.model.head.weight.untyped_storage(),
    "state_dict": lambda job: job.model.head.state_dict(),
    "gradient": lambda job: job.model.head.weight.grad,
    "gradient_view": lambda job: job.model.head.weight.grad.numpy()[3:5],
    "moment": lambda job: job.optimizer.state[job.model.head.weight]["exp_avg"],
    "step_count": lambda job: job.optimizer.state[job.model.head.weight]["step"],
    "state_entry": lambda job: job.optimizer.state[job.model.head.weight],
    "state": lambda job: job.optimizer.state.values(),
}


def look_through(job):
    alias = job.kept.get("alias")
    if isinstance(alias, torch.UntypedStorage):
        alias = torch.tensor([], dtype=torch.float64).set_(alias)
    job.see("alias", [state["step"] for state in alias] if isinstance(alias, type({}.values())) else alias)


def register_alias(name, make, time, step, ranks):
    expected = Expect.SAYS_WHY if name == "state" and time == "early" else Expect.SOME

    @habit(expected, name=f"keep_{name}:{time}", full_only=time == "rank0_late" and name not in ("data", "gradient"))
    def install(job):
        if name.startswith("gradient"):
            job.zero = lambda: job.optimizer.zero_grad(set_to_none=job.step == 7)
        if step is None:
            job.kept["alias"] = make(job)
        job.on("after_step")(lambda: job.step == step and job.rank in ranks and job.kept.update(alias=make(job)))
        for stage in ("after_backward", "after_step", "after_zero"):
            job.on(stage)(lambda: look_through(job))


for name, make in ALIASES.items():
    from_the_start = name in ("data", "numpy", "view", "storage", "state_dict")
    register_alias(name, make, "early", None if from_the_start else 0, range(3))
    register_alias(name, make, "late", 5, range(3))
    register_alias(name, make, "rank0_late", 5, [0])


def keep_address(job, stage, step, of_gradient=False):
    """As a fused optimizer or a logger in native code does."""

    def take():
        if job.step == step:
            job.kept["address"] = (job.model.norm.bias.grad if of_gradient else job.model.norm.bias).data_ptr()

    job.zero = lambda: job.optimizer.zero_grad(set_to_none=False)
    job.on(stage)(take)
    job.on("after_step")(lambda: job.step > step and job.see("memory", at_address(job.kept["address"], WIDTH)))


for stage, step in (("ready", -1), ("after_step", 0), ("after_backward", 5), ("after_step", 5)):
    habit(Expect.SOME, name=f"keep_address:{stage}_{step + 1}")(partial(keep_address, stage=stage, step=step))
for step in (0, 5):
    habit(Expect.ANY, name=f"keep_gradient_address:{step + 1}")(
        partial(keep_address, stage="after_backward", step=step, of_gradient=True)
    )


@event("after_zero")
def count_operations(job):
    """A mode around a forward pass does not see the updates that are applied within it."""

    class Counter(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            calls.append(function.__name__)
            return function(*arguments, **(keywords or {}))

    calls, (words, _) = [], job.batch()
    with torch.no_grad(), Counter() if job.step % 2 else FlopCounterMode(display=False) as mode:
        job.model(words)
    job.see("operations", calls or mode.get_total_flops())


@habit(Expect.SOME)
def write_through_an_old_alias(job):
    alias = job.model.head.weight.detach().numpy()
    job.on("after_step")(lambda: np.clip(alias, -0.1, 0.1, out=alias))


@habit(Expect.SOME)
def gradient_kept_by_a_hook(job):
    job.model.head.weight.register_post_accumulate_grad_hook(lambda p: job.kept.update(alias=p.grad))
    job.on("after_backward")(lambda: look_through(job))


@habit(Expect.ANY)
def gradients_in_one_flat_tensor(job):
    sizes = [p.numel() for p in job.model.parameters()]
    flat = torch.zeros(sum(sizes), dtype=torch.float64)
    for parameter, part in zip(job.model.parameters(), flat.split(sizes), strict=True):
        parameter.grad = part.view_as(parameter)
    job.on("after_backward")(lambda: job.see("flat", flat.div_(flat.norm())))
    job.zero = flat.zero_
