"""What is trained: a model with random weights, its random data, its loss and its optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.training.ranks.resnet import resnet18
from bench.training.ranks.transformer import Gpt2, WaitingLayer

LAYERS = 12


@dataclass(frozen=True)
class Job:
    model: nn.Module
    first: nn.Module  # the part whose gradients are ready last and whose weights are needed first
    batch: Callable[[], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    optimizer: torch.optim.Optimizer
    clips: bool = False

    def update(self) -> None:
        if self.clips:
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()


def waiting(width: int, adamw: bool = False) -> Job:
    model = nn.Sequential(*(WaitingLayer(width, 1 / 3 / LAYERS, 2 / 3 / LAYERS) for _ in range(LAYERS)))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4) if adamw else torch.optim.SGD(model.parameters(), 1e-2)

    def batch() -> tuple[Tensor, Tensor]:
        return torch.randn(1, 2, width), torch.randn(1, 2, width)

    return Job(model, model[0], batch, functional.mse_loss, optimizer, clips=adamw)


def resnet() -> Job:
    images, classes = 10, 10
    model = resnet18(classes)

    def batch() -> tuple[Tensor, Tensor]:
        return torch.randn(images, 3, 32, 32), torch.randint(classes, (images,))

    return Job(model, model[0], batch, functional.cross_entropy, torch.optim.SGD(model.parameters(), 1e-3, 0.9))


def gpt2() -> Job:
    """A third of GPT-2's width and vocabulary, which leaves the embedding its 31% of the weights."""
    width, vocabulary, sequences, positions = 256, 50257 // 3, 2, 128
    model = Gpt2(width, LAYERS, vocabulary, positions)

    def batch() -> tuple[Tensor, Tensor]:
        text = torch.randint(vocabulary, (sequences, positions + 1))
        return text[:, :-1], text[:, 1:].flatten()

    return Job(model, model.tokens, batch, functional.cross_entropy, torch.optim.SGD(model.parameters(), 1e-2, 0.9))


JOBS: dict[str, Callable[[], Job]] = {
    "wait40": partial(waiting, 264),
    "adamw": partial(waiting, 264, adamw=True),
    "wait300": partial(waiting, 720),
    "resnet": resnet,
    "gpt2": gpt2,
}


def make(name: str, rank: int) -> Job:
    """All ranks get the same weights and their own data, and so does the next run."""
    torch.manual_seed(0)
    job = JOBS[name]()
    torch.manual_seed(1 + rank)
    return job
