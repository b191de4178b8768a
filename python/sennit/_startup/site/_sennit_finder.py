"""Makes `sennit` importable, and starts it once the program has imported PyTorch. Valid from Python 3.7."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OLDEST_TORCH = (2, 11)


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Watches sennit's imports too: if one of them is what imports PyTorch, starting has to wait for its end."""

    def __init__(self) -> None:
        self._waiting = True
        self._searching: set[str] = set()
        self._running: list[ModuleType] = []
        self._torch: ModuleType | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "sennit":
            from importlib.machinery import PathFinder

            spec = PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)])
        elif self._waiting and (name == "torch" or name.startswith("sennit.")):
            spec = self._ask_the_others(name, path, target)
        else:
            return None
        if self._waiting and spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _WatchedLoader(spec.loader, self._execute)
            spec.loader = loader
        return spec

    def _ask_the_others(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        if name in self._searching:  # one of them asks all finders in its turn
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)

    def _execute(self, loader: Any, module: ModuleType) -> None:
        self._running.append(module)
        try:
            loader.exec_module(module)
        finally:
            self._running.remove(module)
        if module.__name__ == "torch":
            self._torch = module
        if self._waiting and self._torch is not None and not self._running:
            self._waiting = False
            _start(self._torch)


class _WatchedLoader:
    """Stands in for a loader until its module runs, and leaves no trace in the module."""

    def __init__(self, loader: Any, execute: Callable[[Any, ModuleType], None]) -> None:
        self._loader = loader
        self._execute = execute

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = module.__spec__.loader = self._loader
        self._execute(self._loader, module)


def _start(torch: ModuleType) -> None:
    distributed = getattr(torch, "distributed", None)
    if not hasattr(distributed, "init_process_group"):
        return
    try:
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_TORCH:
            raise ImportError(f"it needs PyTorch 2.11 or later, and this is {torch.__version__}")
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
