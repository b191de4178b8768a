"""DDP's own options and hooks, the script's collectives, and compilers."""

import contextlib
import gc

import torch
import torch.distributed as dist
from job import STEPS, Expect, event, habit
from model_habits import Normalised, insert
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.jit._script import script  # no longer public, but what saved TorchScript models run on
from torch.jit._trace import trace
from torch.nn.parallel import DistributedDataParallel


@habit(Expect.HANDS_BACK, table=True, sizes=(1,))
def one_rank(job):
    pass


@habit(mixes=True)
def gradient_as_bucket_view(job):
    job.ddp_options["gradient_as_bucket_view"] = True


@habit(mixes=True)
def small_buckets(job):
    job.ddp_options["bucket_cap_mb"] = 0.01


@habit(Expect.HANDS_BACK)
def static_graph(job):
    job.ddp_options["static_graph"] = True


@habit(Expect.ANY)
def static_graph_set_afterwards(job):
    job.on("wrapped")(lambda: job.ddp._set_static_graph())


@habit()
def ignored_parameter(job):
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(job.model, ["head.bias"])


@habit(Expect.ANY, sizes=(3,))
def groups_of_two_and_one(job):
    job.ddp_options["process_group"] = dist.new_subgroups_by_enumeration([[0, 2], [1]])[0]


@habit(Expect.SOME)
def wrapped_again(job):
    """As a script does after it has unfrozen layers."""
    job.model.head.requires_grad_(False)
    job.steps = STEPS + 2

    @job.on("after_zero")
    def wrap():
        if job.step == 5:
            job.model.head.requires_grad_(True)
            job.ddp = job.wrap(job.model)


@habit(Expect.SOME)
def wrapper_dropped_with_updates_pending(job):
    @job.on("end")
    def drop():
        reports = job.reports() if job.overlapped else []
        job.reports = lambda: reports
        job.wrapped.clear()
        del job.ddp
        gc.collect()
        job.loss(7, job.model).backward()
        job.optimizer.step()


def doubling_hook(group, bucket):
    return allreduce_hook(group, bucket).then(lambda future: future.value() * 2)


def hook_communication(job, stage, step):
    job.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    job.on(stage)(lambda: job.step == step and job.ddp.register_comm_hook(None, doubling_hook))


habit(Expect.HANDS_BACK, name="communication_hook")(lambda job: hook_communication(job, "wrapped", -1))
habit(Expect.HANDS_BACK, name="communication_hook_added_late")(lambda job: hook_communication(job, "after_step", 5))


@habit(Expect.HANDS_BACK)
def communication_hook_added_before_the_layer(job):
    def wrap(module):
        ddp = DistributedDataParallel(module)
        ddp.register_comm_hook(None, doubling_hook)
        return job.adopt(ddp)

    job.wrap = wrap


def join_from(job, first_step, **options):
    insert(job, Normalised())
    job.steps = STEPS - 2 + (job.rank + 1) % job.size
    stack = contextlib.ExitStack()
    job.loop_context = lambda: stack
    job.on("before_forward")(lambda: job.step == first_step and stack.enter_context(job.ddp.join(**options)))


habit(Expect.HANDS_BACK, name="join")(lambda job: join_from(job, 0))
habit(Expect.HANDS_BACK, name="join_late")(lambda job: join_from(job, 6, divide_by_initial_world_size=False))


@habit(Expect.ANY)
def join_disabled(job):
    job.loop_context = lambda: job.ddp.join(enable=False)


def talk(job):
    total = torch.tensor([job.rank + job.step, 1.0])
    dist.all_reduce(total)
    gathered = [None] * job.size
    dist.all_gather_object(gathered, (job.rank, job.step))
    dist.barrier()
    passed = torch.full((3001,), job.rank + job.step)
    if job.rank < 2:
        (dist.send, dist.recv)[job.rank](passed, 1 - job.rank)
    job.see("talk", [total, gathered, passed.sum()])


for stage in ("after_forward", "after_backward", "after_step"):
    habit(name=f"collectives_{stage}", mixes=True)(lambda job, stage=stage: job.on(stage)(lambda: talk(job)))


@event("after_backward", mixes=True)
def collective_in_flight(job):
    total = torch.full((1001,), job.rank + job.step)
    work = dist.all_reduce(total, async_op=True)
    if "in flight" in job.kept:
        job.kept["in flight"][0].wait()
        job.see("total", job.kept["in flight"][1])
    else:
        job.on("end")(lambda: job.kept["in flight"][0].wait())
    job.kept["in flight"] = work, total


class SummedOverRanks(torch.autograd.Function):
    """Talks in both passes, as SyncBatchNorm does."""

    @staticmethod
    def forward(context, x):
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(context, slope):
        dist.all_reduce(slope := slope.clone())
        return slope


@habit()
def collectives_inside_the_model(job):
    job.model.blocks[1].register_forward_hook(lambda module, inputs, x: x + SummedOverRanks.apply(x.mean(0)))


def register_compiled(name, install, expect=Expect.SAYS_WHY, **traits):
    habit(expect, name=name, fresh=True, **traits)(install)


def compile_the_wrapper(job, step, backend="aot_eager"):
    def replace():
        if job.step == step:
            job.ddp = torch.compile(job.ddp, backend=backend)

    job.on("after_zero" if step >= 0 else "ready")(replace)


def compile_a_reader_on_rank0(job):
    total = torch.compile(lambda: job.model.head.weight.square().sum(), backend="aot_eager")
    job.on("after_step")(lambda: job.rank == 0 and job.step > 5 and job.see("total", total()))


def compile_the_optimizer(job):
    job.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    job.update = torch.compile(lambda: job.optimizer.step(), backend="aot_eager")


register_compiled("compile_outside", lambda job: compile_the_wrapper(job, -1))
register_compiled("compile_outside_late", lambda job: compile_the_wrapper(job, 5))
register_compiled("compile_inside", lambda job: job.model.compile(backend="aot_eager", fullgraph=True))
register_compiled(
    "compile_one_layer_late",
    lambda job: job.on("after_step")(
        lambda: job.step == 5 and job.model.blocks[2].compile(backend="aot_eager", fullgraph=True)
    ),
    full_only=True,
)
register_compiled("compile_a_reader_on_rank0", compile_a_reader_on_rank0, Expect.SOME)
register_compiled("compile_the_optimizer", compile_the_optimizer, Expect.ANY, full_only=True)
register_compiled(
    "compile_with_inductor_late", lambda job: compile_the_wrapper(job, 5, "inductor"), full_only=True, sizes=(2,)
)


@habit(Expect.ANY)
def torchscript(job):
    job.on("built")(lambda: setattr(job, "model", script(job.model)))


@habit(Expect.SOME)
def torchscript_in_one_layer(job):
    job.model.blocks[1] = script(job.model.blocks[1])


@habit(Expect.SOME)
def trace_late(job):
    @job.on("after_step")
    def trace_or_run():
        if job.step == 5:
            job.kept["traced"] = trace(job.model, job.batch()[0])
        if job.step >= 5:
            job.see("traced loss", job.loss(7, job.kept["traced"]))


@habit(Expect.SOME, fresh=True, full_only=True)
def export_late(job):
    @job.on("after_step")
    def export():
        if job.step == 5:
            job.see("exported loss", job.loss(7, torch.export.export(job.model, job.batch()[:1]).module()))
