"""What a script trains: all modules that it calls itself, or of those, the ones in DistributedDataParallel."""

import sys
from typing import Any

import torch
from torch._C._distributed_c10d import _DEFAULT_FIRST_BUCKET_BYTES
from torch.nn import Module, Parameter
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

SHARDED_TYPES = ("DTensor", "FlatParameter")


class UnfitError(Exception):
    """No profile would describe this script."""


def _trained(module: Module) -> dict[str, Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


class Model:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self._roots: dict[int, Module] = {}
        self._wrappers: list[DistributedDataParallel] = []
        self._known: set[int] = set()  # the parameters' ids

    @property
    def ddp(self) -> Any:
        """The first DistributedDataParallel, or None."""
        return self._wrappers[0] if self._wrappers else None

    def admits(self, module: Module) -> bool:
        """Whether it has anything to train."""
        if id(module) not in self._roots:
            first = next((parameter for parameter in module.parameters() if parameter.requires_grad), None)
            if first is None:
                return False
            if type(first).__name__ in SHARDED_TYPES:
                raise UnfitError("the model is sharded, and a profile describes plain data parallelism")
            if first.device.type not in ("cpu", "cuda"):
                return False
            if not self._roots:
                self.device = first.device
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise UnfitError("the step is captured in a CUDA graph, inside which nothing can be timed")
        return True

    def add(self, module: Module) -> list[Parameter]:
        """Returns the parameters that are new."""
        if id(module) in self._roots:
            return []
        self._roots[id(module)] = module
        self._wrappers += [part for part in module.modules() if isinstance(part, DistributedDataParallel)]
        new = [parameter for parameter in _trained(module).values() if id(parameter) not in self._known]
        self._known.update(map(id, new))
        return new

    def parameters(self) -> list[tuple[str, Parameter]]:
        """Each once, in order of registration."""
        owners = [wrapper.module for wrapper in self._wrappers] or list(self._roots.values())
        found: dict[int, tuple[str, Parameter]] = {}
        for owner in owners:
            prefix = f"{type(owner).__name__}." if len(owners) > 1 else ""
            for name, parameter in _trained(owner).items():
                found.setdefault(id(parameter), (prefix + name, parameter))
        return list(found.values())

    def buckets(self) -> dict[str, object] | None:
        """How the script has set up DDP's buckets."""
        if (ddp := self.ddp) is None:
            return None
        first = [_DEFAULT_FIRST_BUCKET_BYTES] if ddp.bucket_bytes_cap_default else []
        return {
            "bucket_bytes": list(getattr(ddp, "bucket_bytes_cap_list", None) or [*first, ddp.bucket_bytes_cap]),
            "rebuilds_buckets": bool(ddp.static_graph or not ddp.find_unused_parameters),
            "copies_back": not ddp.gradient_as_bucket_view,
        }

    def _journal(self) -> Any:
        """The overlap layer's, if that runs the model."""
        adoption = sys.modules.get("sennit._overlap.adoption")
        journal = vars(self.ddp).get(adoption.JOURNAL) if adoption and self.ddp is not None else None
        return journal if journal and journal.active else None

    def is_under_overlap(self) -> bool:
        return self._journal() is not None

    def steps_before_overlap(self) -> int:
        """Once the layer defers anything, waits for the link would be timed as compute."""
        if (journal := self._journal()) is None:
            return sys.maxsize
        from sennit._overlap.schedule import WARM_UP_STEPS

        return int(WARM_UP_STEPS - journal.steps)

    def overlap(self, optimizers: list[Optimizer]) -> tuple[str, str]:
        """What the overlap layer would hide communication under, and why under no more."""
        from sennit._overlap import adoption
        from sennit._overlap.optimizers import why_never

        if self.ddp is not None and not self._journal() and (cause := adoption.why_unsuitable(self.ddp)):
            return "none", cause
        if torch._dynamo.convert_frame.FRAME_COUNTER:
            return "backward", "torch.compile is in use"
        if not optimizers:
            return "backward", "it is updated without an optimizer"
        if cause := next(filter(None, map(why_never, optimizers)), None):
            return "backward", cause
        return "both", ""
