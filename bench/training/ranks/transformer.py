"""GPT-2, and a stack of its layers that takes as long as an accelerator would while leaving the CPU free."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 4


def transform(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """One layer. `weights` are a Layer's parameters, in order."""
    norm1, query_key_value, project, norm2, expand, contract = zip(weights[::2], weights[1::2], strict=True)
    mixed = functional.linear(functional.layer_norm(x, x.shape[-1:], *norm1), *query_key_value)
    query, key, value = torch.unflatten(mixed, -1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    x = x + functional.linear(attended.transpose(1, 2).flatten(2), *project)
    hidden = functional.linear(functional.layer_norm(x, x.shape[-1:], *norm2), *expand)
    return x + functional.linear(functional.gelu(hidden), *contract)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return transform(x, list(self.parameters()))


class Gpt2(nn.Module):
    def __init__(self, width: int, layers: int, vocabulary: int, positions: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(positions, width)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))
        logits: Tensor = self.head(self.norm(self.layers(x)))
        return logits.flatten(0, 1)


@dataclass
class Deadline:
    seconds: float
    due: float = 0

    def start(self) -> None:
        self.due = time.monotonic() + self.seconds

    def sleep(self) -> None:
        time.sleep(max(0, self.due - time.monotonic()))


class Entrance(torch.autograd.Function):
    """Forward's time starts once every weight has been read, so it cannot absorb a wait for one of them.
    Backward's time ends before any gradient is handed over, so it cannot absorb a hook's work."""

    @staticmethod
    def forward(ctx: Any, forward: Deadline, backward: Deadline, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.deadline = backward
        first = torch.tensor(0)
        for tensor in tensors:
            tensor.take(first)
        forward.start()
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.deadline.sleep()
        return None, None, *gradients


class Exit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Deadline, backward: Deadline, x: Tensor) -> Tensor:
        ctx.deadline = backward
        forward.sleep()
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.deadline.start()
        return None, None, *gradients


class WaitingLayer(Layer):
    """Computes for real, and sleeps for the rest of its time."""

    def __init__(self, width: int, forward_seconds: float, backward_seconds: float) -> None:
        super().__init__(width)
        self.deadlines = Deadline(forward_seconds), Deadline(backward_seconds)

    def forward(self, x: Tensor) -> Tensor:
        x, *weights = Entrance.apply(*self.deadlines, x, *self.parameters())
        output: Tensor = Exit.apply(*self.deadlines, transform(x, weights))
        return output
