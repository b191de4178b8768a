"""What each rank tells the others before a call, and what all conclude from it alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from sennit._pipeline import trees
from sennit._pipeline.catalog import Catalog
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.holdings import Holdings
from sennit._pipeline.layer_state import training_flags
from sennit._pipeline.trees import Tree


@dataclass(frozen=True)
class Batch:
    """Describes inputs or targets."""

    rows: int | None  # None if it has no tensor to split
    form: str  # all that shapes may depend on, but for the rows

    @classmethod
    def of(cls, tree: Tree, what: str) -> "Batch":
        trees.require_plain(tree, what)
        tensors = trees.tensors_in(tree)
        if any(tensor.grad_fn for tensor in tensors):
            raise RefusedError(
                f"{what} come from a computation that would get no gradient; detach them, or make it a layer"
            )
        rows = {len(tensor) for tensor in tensors if tensor.dim()}
        if len(rows) > 1:
            raise RefusedError(
                f"the tensors of {what} have {sorted(rows)} rows; give all the batch as their first axis"
            )
        form = trees.map_tensors(lambda tensor: (tensor.dim(), tensor.shape[1:], tensor.dtype), tree)
        return cls(rows.pop() if rows else None, repr(form))


@dataclass(frozen=True)
class Intent:
    inputs: Batch
    targets: Batch
    autocast: torch.dtype | None
    swap_bandwidth: float
    trainable: list[bytes]  # for each layer, a flag for each parameter
    training: list[bytes]  # the same for its modules
    weight_bytes: list[int]

    @classmethod
    def of(
        cls, holdings: Holdings, inputs: Tree, targets: Tree, autocast: torch.dtype | None, swap_bandwidth: float
    ) -> "Intent":
        holdings.require_same_parameters()
        layers = holdings.layers.values()
        return cls(
            Batch.of(inputs, "the inputs"),
            Batch.of(targets, "the targets"),
            autocast,
            swap_bandwidth,
            [bytes(parameter.requires_grad for parameter in layer.parameters()) for layer in layers],
            [bytes(training_flags(layer)) for layer in layers],
            holdings.weight_bytes(),
        )


@dataclass(frozen=True)
class Intents:
    by_replica: Sequence[Sequence[Intent]]

    def rows(self) -> list[int]:
        """Of each replica's batch."""
        return [_rows_of(stages[0].inputs, stages[-1].targets) for stages in self.by_replica]

    def forms(self) -> list[str]:
        """For each replica, all that a microbatch's shapes and memory may depend on besides its rows."""
        forms = []
        for stages in self.by_replica:
            layers = [
                (*flags, each.autocast) for each in stages for flags in zip(each.trainable, each.training, strict=True)
            ]
            forms.append(repr((stages[0].inputs.form, stages[-1].targets.form, layers)))
        return forms

    def trainable(self, catalog: Catalog) -> tuple[bytes, ...]:
        """Refuses unless all copies of a parameter agree on whether it trains."""
        rows = [tuple(flags for each in stages for flags in each.trainable) for stages in self.by_replica]
        seen: dict[int, int] = {}
        for row in dict.fromkeys(rows):
            for numbers, flags in zip(catalog.numbers, row, strict=True):
                for number, flag in zip(numbers.values(), flags, strict=True):
                    if seen.setdefault(number, flag) != flag:
                        raise RefusedError(
                            f"{catalog.weights[number].name} is frozen on some ranks and not on others; freeze it in "
                            f"every replica, and in every layer that shares it"
                        )
        return rows[0]

    def weight_bytes(self) -> tuple[int, ...]:
        rows = [[size for each in stages for size in each.weight_bytes] for stages in self.by_replica]
        return tuple(max(same) for same in zip(*rows, strict=True))

    def swap_bandwidths(self) -> list[float]:
        return [min(each.swap_bandwidth for each in same) for same in zip(*self.by_replica, strict=True)]


def _rows_of(inputs: Batch, targets: Batch) -> int:
    if not inputs.rows:
        raise RefusedError("the inputs have no rows; pass the first stage a tensor whose first axis is the batch")
    if targets.rows not in (None, inputs.rows):
        raise RefusedError(
            f"the inputs have {inputs.rows} rows and the targets {targets.rows}; give the first and the last stage the "
            f"same batch, and reshape targets within the loss function"
        )
    return inputs.rows
