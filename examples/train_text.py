"""Trains a small model to predict the next letter of Python's own manual, and prints its loss on unseen text.

It is an ordinary DistributedDataParallel script, and docs/wire.md compares its curves:

    SENNIT_WIRE=bf16 sennit run -- torchrun --standalone --nproc-per-node 4 examples/train_text.py
"""

import argparse
from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

LETTERS, CONTEXT, WIDTH = 128, 16, 24
BATCH, HELD_OUT = 64, 2048


def make_model(seed: int) -> nn.Module:
    """With 1.5 MB of parameters."""
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Embedding(LETTERS, WIDTH),
        nn.Flatten(),
        nn.Linear(CONTEXT * WIDTH, 512),
        nn.GELU(),
        nn.Linear(512, 256),
        nn.GELU(),
        nn.Linear(256, LETTERS),
    )


def loss_on(model: nn.Module, text: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    windows = text.unfold(0, CONTEXT + 1, 1)
    chosen = windows[torch.randint(len(windows), (count,), generator=generator)]
    return nn.functional.cross_entropy(model(chosen[:, :-1]), chosen[:, -1])


def train(model: DistributedDataParallel, steps: int, seed: int) -> Iterator[tuple[int, float]]:
    """Yields the step and the loss on held-out text: at the start, and after each tenth of the steps."""
    manual = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    letters = torch.tensor(list(manual.encode("ascii", "ignore")))
    seen, unseen = letters.tensor_split([len(letters) * 9 // 10])
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    batches = torch.Generator().manual_seed(seed * dist.get_world_size() + dist.get_rank())
    for step in range(steps + 1):
        if step > 0:
            loss_on(model, seen, BATCH, batches).backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % max(steps // 10, 1) == 0:
            with torch.no_grad():
                loss = loss_on(model.module, unseen, HELD_OUT, torch.Generator().manual_seed(0))
            yield step, loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    for step, loss in train(DistributedDataParallel(make_model(options.seed)), options.steps, options.seed):
        if dist.get_rank() == 0:
            print(f"step {step:5}  loss {loss:.5f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
