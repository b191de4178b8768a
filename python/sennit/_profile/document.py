"""The profile's file."""

import functools
import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from statistics import median_low

import torch

from sennit._overlap.clock import clock_of
from sennit._profile import link
from sennit._profile.model import Model
from sennit._profile.step import Step, Times, between

FORMAT = "sennit-profile"
VERSION = 1
MOST_COPIED_BYTES = 32 << 20


@functools.cache
def _copy_seconds_per_byte(device: torch.device, size: int) -> float:
    """As DDP and the overlap layer move a gradient into their buffers."""
    source, target = (torch.ones(size // 4 + 1, dtype=torch.float32, device=device) for _ in range(2))
    now, times = clock_of(device), []
    for _ in range(3):
        start = now()
        torch.mul(source, 0.5, out=target)
        times.append(between(start, now()))
    return min(times) / source.nbytes


def describe(model: Model, steps: list[Times], last: Step) -> dict[str, object]:
    def typical(seconds_in: Callable[[Times], float]) -> float:
        return round(median_low(map(seconds_in, steps)), 9)

    def tensor(name: str, parameter: torch.Tensor) -> dict[str, object]:
        """One that goes unused is needed last, and DDP sends it as soon as backward starts."""
        key = id(parameter)
        return {
            "name": name,
            "type": str(parameter.dtype).removeprefix("torch."),
            "bytes": parameter.nbytes,
            "used_s": typical(lambda step: min(step.used.get(key, step.forward), step.forward)),
            "ready_s": typical(lambda step: step.ready.get(key, 0.0)),
        }

    parameters = model.parameters()
    copied = min(max(sum(parameter.nbytes for _, parameter in parameters), 1 << 20), MOST_COPIED_BYTES)
    overlap, cause = model.overlap(last.optimizers)
    return {
        "format": FORMAT,
        "version": VERSION,
        "device": model.device.type,
        "steps": len(steps),
        "under_overlap": model.is_under_overlap(),
        "forward_s": typical(lambda step: step.forward),
        "backward_s": typical(lambda step: step.backward),
        "before_update_s": typical(lambda step: step.before_update),
        "update_s": typical(lambda step: step.update),
        "after_update_s": typical(lambda step: step.after_update),
        "copy_per_byte_s": _copy_seconds_per_byte(model.device, copied),
        "needs_norms": last.needs_norms,
        "overlap": overlap,
        "overlap_cause": cause,
        "ddp": model.buckets(),
        "link": link.of(model.ddp),
        "tensors": [tensor(*named) for named in parameters],
    }


def write(path: Path, profile: dict[str, object]) -> None:
    """A reader sees the old file or the whole new one, even if the job is killed or the disk is full."""
    draft = path.with_name(f".sennit-{secrets.token_hex(8)}")
    try:
        with draft.open("x") as file:
            file.write(json.dumps(profile, indent=1, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
