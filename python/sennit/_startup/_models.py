"""Loads the overlap layer when the program makes its first DistributedDataParallel.

The layer imports PyTorch's compiler, which takes seconds and reads variables that the script may not have set yet.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from sennit import _agreement, _settings


def watch_new_models(overlap: str) -> None:
    """`overlap` is the value of SENNIT_OVERLAP. Even where it is off, it is compared with the other ranks'."""
    model_class: Any = DistributedDataParallel
    plain: Callable[..., None] = model_class.__init__

    @functools.cache
    def adopting() -> Callable[..., None]:
        """The layer's wrapper of `plain`. Other libraries may have wrapped `construct` by now, and theirs stay."""
        from sennit import _overlap

        outermost, model_class.__init__ = model_class.__init__, plain
        try:
            _overlap.adopt_new_models()
            wrapper: Callable[..., None] = model_class.__init__
        except Exception as error:  # a PyTorch that is newer than sennit
            _settings.log("warn", f"the overlap layer is off, since it cannot be loaded: {error}")
            return plain
        finally:
            model_class.__init__ = outermost
        return wrapper

    @functools.wraps(plain)
    def construct(self: DistributedDataParallel, *arguments: Any, **named: Any) -> None:
        (plain if overlap == "off" else adopting())(self, *arguments, **named)
        covered = overlap == "on" or (overlap == "cpu" and self.device.type == "cpu")
        _agreement.require_alike(self.process_group, "SENNIT_OVERLAP", overlap, covered)

    model_class.__init__ = construct
