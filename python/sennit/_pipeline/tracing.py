"""Runs a layer with an autograd graph of its own. So its backward can be timed, put off and guarded by itself."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from sennit._pipeline import trees
from sennit._pipeline.saved import Saved
from sennit._pipeline.trees import Tree

Gradients = Sequence[Tensor | None]  # one for each tensor of a tree, or none at all


class _Inlet(torch.autograd.Function):
    """Where a graph starts. Unlike a leaf it holds no tensor, and lets the layer work in place."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensors: list[Tensor], caught: list[Tensor | None]) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.inlet_gradients = caught
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, None, None]:
        ctx.inlet_gradients[:] = gradients
        return None, None, None


_ANCHOR = torch.empty(0, requires_grad=True)


class Trace:
    """The graph of one layer on one microbatch. It holds neither the input nor the output."""

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        self._wanted: list[bool] = []
        self._caught: list[Tensor | None] = []
        self._edges: list[torch.autograd.graph.GradientEdge | None] = []

    @property
    def has_backward(self) -> bool:
        return any(edge is not None for edge in self._edges)

    def forward(self, function: Callable[[Tree], Tree], value: Tree) -> Tree:
        tensors = trees.tensors_in(value)
        self._wanted = [tensor.requires_grad for tensor in tensors]
        with torch.enable_grad():
            if any(self._wanted):
                fresh = iter(_Inlet.apply(_ANCHOR, [each for each in tensors if each.requires_grad], self._caught))
                value = trees.map_tensors(lambda tensor: next(fresh) if tensor.requires_grad else tensor, value)
            with self.saved.recording():
                output = function(value)
            self._edges = [get_gradient_edge(each) if each.requires_grad else None for each in trees.tensors_in(output)]
        return output

    def leaves(self) -> list[Tensor]:
        """The tensors that its backward would give a `grad`."""
        return [node.variable for node in self._nodes() if hasattr(node, "variable")]

    def reaches_another(self) -> bool:
        """Whether its backward would run on into the graph of another trace."""
        return any(getattr(node, "inlet_gradients", self._caught) is not self._caught for node in self._nodes())

    def backward(self, gradients: Gradients) -> Gradients:
        """From the output's gradients to the input's. Where nothing depends on a tensor, its gradient is None."""
        pairs = zip(self._edges, gradients, strict=bool(gradients))
        if roots := [(edge, gradient) for edge, gradient in pairs if edge is not None and gradient is not None]:
            torch.autograd.backward([edge for edge, _ in roots], [gradient for _, gradient in roots])
        caught = iter(self._caught)
        return [next(caught, None) if wanted else None for wanted in self._wanted]

    def _nodes(self) -> set[Any]:
        pending = [edge.node for edge in self._edges if edge is not None]
        seen = set(pending)
        while pending:
            further = {node for node, _ in pending.pop().next_functions if node is not None} - seen
            seen |= further
            pending += further
        return seen
