"""Which stage has which layers, and what each layer does with its activations."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

KEEP, RECOMPUTE, SWAP = MODES = ("keep", "recompute", "swap")


@dataclass(frozen=True)
class Stage:
    layers: range
    modes: tuple[str, ...]  # one for each layer
    # Predictions, which are None before the first step.
    seconds: float | None = field(default=None, compare=False)  # for one microbatch
    memory: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Plan:
    """Plans are equal if their cuts and modes are."""

    stages: tuple[Stage, ...]
    step_seconds: float | None = field(default=None, compare=False)

    def __str__(self) -> str:
        lines = []
        for number, stage in enumerate(self.stages):
            layers = f"layers {stage.layers[0]}-{stage.layers[-1]}"
            if stage.seconds is not None and stage.memory is not None:
                layers += f" ({1e3 * stage.seconds:.1f} ms, {stage.memory / 2**20:.1f} MiB)"
            lines.append(f"stage {number}: {layers}: {' '.join(stage.modes)}")
        return "\n".join(lines)


def plan_of(modes: Sequence[Sequence[str]]) -> Plan:
    """From each stage's modes."""
    cuts = itertools.pairwise(itertools.accumulate(map(len, modes), initial=0))
    return Plan(tuple(Stage(range(*cut), tuple(own)) for cut, own in zip(cuts, modes, strict=True)))


def even_plan(layers: int, stages: int) -> Plan:
    return plan_of([[KEEP] * size for size in even_sizes(layers, stages)])


def even_sizes(total: int, parts: int) -> list[int]:
    """The larger come first, as in `tensor_split`."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def owners_in(plan: Plan) -> list[int]:
    """Each layer's stage."""
    return [number for number, stage in enumerate(plan.stages) for _ in stage.layers]
