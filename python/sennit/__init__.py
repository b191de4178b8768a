"""Overlaps DistributedDataParallel's communication with its computation. docs/overlap.md is the guide.

`sennit.pipeline` has pipeline parallelism. Importing this package does not import PyTorch.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.nn import Parameter
    from torch.nn.parallel import DistributedDataParallel

    from sennit import pipeline as pipeline
else:

    def __getattr__(name):
        if name == "pipeline":
            return importlib.import_module("sennit.pipeline")
        raise AttributeError(f"module 'sennit' has no attribute {name!r}")


__all__ = ["after_update", "flush", "overlap", "report"]


def overlap(model: DistributedDataParallel) -> DistributedDataParallel:
    """Turns the overlap layer on for `model`, and returns it. Call it on every rank, between steps."""
    from sennit._overlap import adoption

    adoption.adopt(model)
    return model


def flush() -> None:
    """Applies every pending update. It only waits, so one rank may call it alone."""
    if ledger := sys.modules.get("sennit._overlap.ledger"):
        ledger.flush()


def after_update(model: DistributedDataParallel, callback: Callable[[list[Parameter]], None]) -> None:
    """Calls `callback` with some of the model's parameters straight after their update, once per step for each.

    Use it in place of a loop after `step()`, which would end the overlap. Call `flush` before reading what it writes.
    """
    from sennit._overlap import adoption

    adoption.after_update(model, callback)


def report(model: DistributedDataParallel) -> dict[str, Any]:
    """What the layer has done for `model` on this rank, and why it stepped back if it did. Never waits."""
    from sennit._overlap import adoption

    return adoption.journal_of(model).report()
