"""Trains a small GPT-2 on the bytes of a text file, with one stage on each rank.

torchrun --nproc-per-node 4 examples/pipeline_gpt2.py --text README.md --checkpoint /tmp/gpt2
"""

import argparse
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from sennit.pipeline import Pipeline

VOCABULARY, HEADS, DROPOUT = 256, 4, 0.1
WARM_UP_STEPS, STEPS_PER_REPORT = 5, 10


class Embedding(nn.Module):
    def __init__(self, table: nn.Parameter, positions: int) -> None:
        super().__init__()
        self.table = table
        self.positions = nn.Parameter(0.02 * torch.randn(positions, table.shape[1]))

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, self.table) + self.positions[: tokens.shape[1]]
        return functional.dropout(x, DROPOUT, self.training)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.query_key_value(self.norm(x))
        query, key, value = torch.unflatten(mixed, -1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return x + functional.dropout(self.project(attended.transpose(1, 2).flatten(2)), DROPOUT, self.training)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.gelu(self.expand(self.norm(x)), approximate="tanh")
        return x + functional.dropout(self.contract(hidden), DROPOUT, self.training)


class Head(nn.Module):
    def __init__(self, table: nn.Parameter) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(table.shape[1])
        self.table = table

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(self.norm(x), self.table)


def layers_of(options: argparse.Namespace) -> list[Callable[[], nn.Module]]:
    """A rank builds only its own. Half a block is a layer, which gives the planner more places to cut."""
    table = nn.Parameter(0.02 * torch.randn(VOCABULARY, options.width))  # tied between the first layer and the last
    block = [functools.partial(Attention, options.width), functools.partial(FeedForward, options.width)]
    return [lambda: Embedding(table, options.length), *block * options.blocks, lambda: Head(table)]


def next_byte_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def make_optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    matrices = {"params": [each for each in parameters if each.dim() > 1], "weight_decay": 0.1}
    others = {"params": [each for each in parameters if each.dim() <= 1], "weight_decay": 0.0}
    return torch.optim.AdamW([matrices, others], lr=3e-3)


def batch_of(text: Tensor, seed: int, options: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """The same on every rank, so that the first stage's inputs go with the last's targets."""
    starts = torch.randint(
        len(text) - options.length, (options.batch, 1), generator=torch.Generator().manual_seed(seed)
    )
    windows = text[starts + torch.arange(options.length + 1)]
    return windows[:, :-1], windows[:, 1:]


def say(message: object) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def train(options: argparse.Namespace, device: str) -> None:
    text = torch.tensor(list(options.text.read_bytes()))
    training, held_out = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    if len(held_out) <= options.length:
        raise SystemExit(f"{options.text} is too short; it needs over {10 * options.length} bytes")
    torch.manual_seed(0)
    limit = options.memory_limit and options.memory_limit * 2**20
    pipe = Pipeline(layers_of(options), next_byte_loss, make_optimizer, 8, limit, max_grad_norm=1, device=device)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        pipe.optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, math.sqrt(WARM_UP_STEPS / (step + 1)))
    )
    if options.checkpoint and options.checkpoint.exists():
        scheduler.load_state_dict(pipe.load(options.checkpoint))
        say(f"resumed after step {scheduler.last_epoch}")

    shown = None
    for step in range(scheduler.last_epoch + 1, options.steps + 1):
        loss = pipe.step(*batch_of(training, step, options))
        scheduler.step()
        if pipe.plan != shown:
            say(shown := pipe.plan)
        if step == 1 or step % STEPS_PER_REPORT == 0:
            say(f"step {step}: loss {loss:.3f}")
    say(f"held-out loss {pipe.evaluate(*batch_of(held_out, 0, options)):.3f}")
    if options.checkpoint:
        pipe.save(options.checkpoint, extra=scheduler.state_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, default=Path(__file__), help="what to learn (this file)")
    for name, default in {"steps": 40, "blocks": 4, "width": 64, "length": 64, "batch": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"({default})")
    parser.add_argument("--memory-limit", type=float, metavar="MIB", help="for each rank")
    parser.add_argument("--checkpoint", type=Path, metavar="FOLDER", help="resume from it if it exists, and save to it")
    parser.add_argument("--cuda", action="store_true", help="one GPU for each rank, over NCCL")
    options = parser.parse_args()
    if options.cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:sennit,cuda:nccl" if options.cuda else "sennit")
    train(options, "cuda" if options.cuda else "cpu")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
