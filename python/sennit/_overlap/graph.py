"""Reads an autograd graph."""

from collections.abc import Iterable

import torch
from torch.autograd.graph import Node


def earliest_consumers(outputs: Iterable[torch.Tensor]) -> dict[int, int]:
    """For each leaf that `outputs` depend on, by its id: the lowest sequence number of a node that takes it."""
    earliest: dict[int, int] = {}
    seen: set[Node] = set()
    stack = []
    for output in outputs:
        if output.grad_fn is None:
            earliest[id(output)] = torch._C._autograd._get_sequence_nr()
        elif output.grad_fn not in seen:
            seen.add(output.grad_fn)
            stack.append(output.grad_fn)
    while stack:
        node = stack.pop()
        for source, _ in node.next_functions:
            if isinstance(source, torch._C._functions.AccumulateGrad):
                leaf, number = id(source.variable), node._sequence_nr()
                earliest[leaf] = min(earliest.get(leaf, number), number)
            elif source is not None and source not in seen:
                seen.add(source)
                stack.append(source)
    return earliest
