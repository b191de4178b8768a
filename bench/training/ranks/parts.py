"""Times the parts of a step, each with nothing else running: forward, backward, update and communication."""

import argparse
import statistics
import time
from typing import cast

import torch
import torch.distributed as dist

from bench.training.ranks import jobs
from bench.training.ranks.turns import answer, turns


def time_step(job: jobs.Job) -> tuple[float, float, float]:
    start = time.monotonic()
    inputs, targets = job.batch()
    loss = job.loss(job.model(inputs), targets)
    forward_end = time.monotonic()
    loss.backward()  # type: ignore[no-untyped-call]
    backward_end = time.monotonic()
    job.update()
    return forward_end - start, backward_end - forward_end, time.monotonic() - backward_end


def time_sum(gradients: torch.Tensor, group: dist.ProcessGroup) -> float:
    """On the slower rank, so that both get one answer."""
    dist.barrier(group)
    start = time.monotonic()
    dist.all_reduce(gradients, group=group)
    seconds = torch.tensor(time.monotonic() - start)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def bytes_of(model: torch.nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs.JOBS)
    parser.add_argument("--backends", nargs="+", default=["gloo"], help="the fastest one times the communication")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    job = jobs.make(options.job, dist.get_rank())
    gradients = torch.zeros(bytes_of(job.model) // 4)
    groups = {backend: cast(dist.ProcessGroup, dist.new_group(backend=backend)) for backend in options.backends}
    time_step(job)
    # The first sum of each also connects.
    fastest = min(groups, key=lambda backend: min(time_sum(gradients, groups[backend]) for _ in range(2)))
    for steps in turns():
        forward, backward, update = map(statistics.median, zip(*(time_step(job) for _ in range(steps)), strict=True))
        answer(
            forward=forward,
            backward=backward,
            update=update,
            communication=time_sum(gradients, groups[fastest]),
            backend=fastest,
            bytes=bytes_of(job.model),
            first_bytes=bytes_of(job.first),
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
