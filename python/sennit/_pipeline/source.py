"""The script's `layers`: modules that exist on every rank, or functions that build them."""

from collections.abc import Callable, Iterable

from torch import nn

from sennit._pipeline.dice import Dice
from sennit._pipeline.errors import RefusedError

Layers = Iterable[nn.Module | Callable[[], nn.Module]]

ABSENT = "_sennit_absent"  # marks a module of the script's whose tensors have been given up


class Source:
    def __init__(self, layers: Layers, dice: Dice) -> None:
        self._dice = dice
        if isinstance(layers, nn.Sequential | nn.ModuleList):
            _require_only_a_list(layers)
            named = list(layers._modules.items())  # named_children() would drop a module that comes twice
        elif isinstance(layers, Iterable) and not isinstance(layers, nn.Module):
            named = [(str(index), entry) for index, entry in enumerate(layers)]  # type: ignore[misc]
        else:
            raise RefusedError(
                f"layers is a {type(layers).__name__}; pass an nn.Sequential, or a list of functions that build layers"
            )
        self.names = [name for name, _ in named]
        self._entries: list[nn.Module | Callable[[], nn.Module]] = []
        for name, entry in named:
            if not callable(entry):
                raise RefusedError(
                    f"layer {name} is a {type(entry).__name__}; pass a module, or a function that builds one"
                )
            if getattr(entry, ABSENT, False):
                raise RefusedError(f"layer {name} has given its weights to another pipeline; build the model anew")
            self._entries.append(entry)
        self.is_whole = all(isinstance(entry, nn.Module) for entry in self._entries)

    def build(self, index: int) -> nn.Module:
        """A function gets the same random numbers whenever and wherever it is called."""
        entry = self._entries[index]
        if isinstance(entry, nn.Module):
            return entry
        try:
            with self._dice.borrowed():
                self._dice.set_for("build", index)
                layer = entry()
        except Exception as error:
            error.add_note(f"while building layer {index}")
            raise
        if not isinstance(layer, nn.Module):
            raise RefusedError(f"the function for layer {index} returned a {type(layer).__name__}; return an nn.Module")
        return layer


def _require_only_a_list(model: nn.Sequential | nn.ModuleList) -> None:
    own_forward = type(model).forward not in (nn.Sequential.forward, nn.ModuleList.forward)
    if own_forward or model._parameters or model._buffers or model._forward_hooks or model._forward_pre_hooks:
        raise RefusedError(
            f"{type(model).__name__} has a forward, hooks or tensors of its own, which a pipeline would skip; "
            f"move them into its layers"
        )
