"""An ordinary DistributedDataParallel script. Each turn names one of three models, which it trains from the start."""

import argparse
import gc
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from bench.training.ranks import jobs, observe
from bench.training.ranks.transformer import WaitingLayer
from bench.training.ranks.turns import answer, turns


def waiting_layers(count: int, width: int, seconds: float) -> list[nn.Module]:
    return [WaitingLayer(width, seconds / 3 / count, 2 * seconds / 3 / count) for _ in range(count)]


def clipped() -> jobs.Job:
    width = 144
    model = nn.Sequential(*waiting_layers(10, width, 0.45))

    def batch() -> tuple[Tensor, Tensor]:
        return torch.randn(1, 2, width), torch.randn(1, 2, width)

    return jobs.Job(model, model[0], batch, functional.mse_loss, torch.optim.SGD(model.parameters(), 1e-2), clips=True)


def embedded() -> jobs.Job:
    width, vocabulary = 192, 8000
    model = nn.Sequential(nn.Embedding(vocabulary, width), *waiting_layers(6, width, 0.6))

    def batch() -> tuple[Tensor, Tensor]:
        return torch.randint(vocabulary, (1, 2)), torch.randn(1, 2, width)

    return jobs.Job(model, model[0], batch, functional.mse_loss, torch.optim.SGD(model.parameters(), 1e-2))


JOBS: dict[str, Callable[[], jobs.Job]] = {"plain": jobs.JOBS["wait40"], "clipped": clipped, "embedded": embedded}


def train(job: jobs.Job, steps: int, reports: bool) -> None:
    model = DistributedDataParallel(job.model)
    starts = [time.monotonic()]
    for _ in range(steps):
        inputs, targets = job.batch()
        job.loss(model(inputs), targets).backward()  # type: ignore[no-untyped-call]
        job.update()
        starts.append(time.monotonic())
    report = observe.overlap_report(model) if reports else None
    job.model.state_dict()  # waits for the last gradients, which would share the link with the next turn's
    answer(starts=starts, report=report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS, help="a turn's number is a place in this list")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--report", action="store_true", help="answer with sennit.report too")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    for place in turns():
        gc.collect()
        train(JOBS[options.jobs[place]](), options.steps, options.report)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
