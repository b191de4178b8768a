"""Makes `sennit` importable, and starts it once the program has imported PyTorch. Valid from Python 3.7."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OLDEST_TORCH = (2, 11)


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "sennit":
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)])
        if name != "torch" or self._searching:
            return None
        self._searching = True  # this finder is among those asked, and another may ask all in its turn
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _TorchLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _TorchLoader:
    """Stands in for PyTorch's loader until the module runs, and leaves no trace in it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, torch: Any) -> None:
        if torch.__spec__.loader is self:
            torch.__loader__ = torch.__spec__.loader = self._loader
        self._loader.exec_module(torch)
        _start(torch)


def _start(torch: ModuleType) -> None:
    distributed = getattr(torch, "distributed", None)
    if not hasattr(distributed, "init_process_group"):
        return
    try:
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_TORCH:
            raise ImportError(f"it needs PyTorch 2.11 or later, and this is {torch.__version__}")
        if sys.hexversion < 0x030B0000:
            raise ImportError(f"it needs Python 3.11 or later, and this is {sys.version.split()[0]}")
        from sennit import _startup

        _startup.start()
    except Exception as error:  # `import torch` must not fail because of sennit
        _warn_at_first_group(distributed, f"sennit is off in this Python: {error}")


def _warn_at_first_group(distributed: Any, message: str) -> None:
    """Launchers and data loaders import PyTorch too, and have no need to hear it. The library's logger may be lost."""
    import functools

    init_process_group = distributed.init_process_group
    unsaid = [] if os.environ.get("SENNIT_LOG", "").strip().lower() == "off" else [message]

    @functools.wraps(init_process_group)
    def init_and_warn(*arguments: Any, **named: Any) -> None:
        if unsaid:
            sys.stderr.write(f"sennit[{os.getpid()}]: warning: {unsaid.pop()}\n")
        init_process_group(*arguments, **named)

    distributed.init_process_group = init_and_warn
