"""Layers that wait as they would for an accelerator, and save as much as a Transformer's: 17 times their input."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.pipeline.names import MICROBATCHES

WIDTH, ROWS = 128, 32  # of a microbatch
SAVED_INPUTS = 17
SAVED_BYTES = SAVED_INPUTS * ROWS * WIDTH * 4


def sleep_until(due: float) -> None:
    time.sleep(max(0, due - time.perf_counter()))


class Step(torch.autograd.Function):
    """x + x @ weight, computed for real within its time. Backward takes twice as long as forward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, seconds: float) -> Tensor:
        due = time.perf_counter() + seconds
        ctx.seconds = seconds
        ctx.save_for_backward(x.repeat(SAVED_INPUTS, 1, 1), weight)
        output = torch.addmm(x, x, weight)
        sleep_until(due)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        copies, weight = ctx.saved_tensors  # which may recompute, so the time starts after it
        due = time.perf_counter() + 2 * ctx.seconds
        (gradient,) = gradients
        results = torch.addmm(gradient, gradient, weight.T), copies[-1].T @ gradient, None
        sleep_until(due)
        return results


class Waiting(nn.Module):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.weight = nn.Parameter(0.01 * torch.randn(WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = Step.apply(x, self.weight, self.seconds)
        return output


def model_of(forwards: Sequence[float]) -> nn.Sequential:
    """`forwards` are in seconds."""
    torch.manual_seed(0)
    return nn.Sequential(*map(Waiting, forwards))


def batch() -> tuple[Tensor, Tensor]:
    inputs, targets = torch.randn(2, MICROBATCHES * ROWS, WIDTH, generator=torch.Generator().manual_seed(1))
    return inputs, targets


def optimizer_for(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
