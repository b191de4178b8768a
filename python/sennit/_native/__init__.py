"""PyTorch extensions, each made of the C++ files of one folder here.

PyTorch's C++ interface changes with every release, so an extension is compiled on the user's machine at its first use,
and kept under a name that says what it was made from. After an upgrade the name differs, and it is compiled again.
"""

import contextlib
import fcntl
import importlib.util
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from sennit import _library, _settings
from sennit._native._recipe import Recipe

_HERE = Path(__file__).parent
_lock = threading.Lock()
_loaded: dict[str, ModuleType] = {}


def names() -> list[str]:
    """Every extension that there are sources for."""
    return sorted({source.parent.name for source in _HERE.glob("*/*.cc")})


def load(name: str) -> ModuleType:
    """Imports an extension, building it if need be. An ImportError names the cure."""
    with _lock:
        if name not in _loaded:
            recipe = Recipe(_HERE / name)
            _loaded[name] = _import(recipe, _find(recipe) or _build(recipe))
        return _loaded[name]


def _folders() -> list[Path]:
    """Where built extensions are kept, best first."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # pip would leave them behind, and within the package they would keep an empty `sennit` importable.
    own = _HERE.parents[1] / "sennit-extensions" if _library.is_installed() else _library.path().parent / "extensions"
    return [own, Path(cache) / "sennit"]


def _find(recipe: Recipe) -> Path | None:
    return next((folder / recipe.file_name for folder in _folders() if os.path.isfile(folder / recipe.file_name)), None)


def _writable_folder() -> Path:
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise ImportError(
        f"sennit must compile an extension for this PyTorch, but can write to neither of "
        f"{' and '.join(map(str, _folders()))}; set XDG_CACHE_HOME to a folder of yours"
    )


@contextlib.contextmanager
def _one_at_a_time(lock_file: Path) -> Iterator[None]:
    """Saves ranks from compiling side by side. Where the file system has no locks they do, which is only slower."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(lock_file.open("a")), fcntl.LOCK_EX)
        yield


def _build(recipe: Recipe) -> Path:
    folder = _writable_folder()
    target = folder / recipe.file_name
    with _one_at_a_time(folder / f"{recipe.module_name}.lock"):
        if not target.is_file():
            _settings.log("warn", f"compiling {recipe.description}; this takes a minute or two, once")
            recipe.build(target)
    return target


def _import(recipe: Recipe, file: Path) -> ModuleType:
    # The extension asks for the library by its soname, and so gets this copy.
    _library.load()
    spec = importlib.util.spec_from_file_location(recipe.module_name, file)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        if re.search("version .(GLIBCXX|CXXABI)_", str(error)):
            raise ImportError(
                f"{recipe.description} needs a newer C++ library than this Python loads ({error}). "
                f"Upgrade that library; under conda, run `conda install -c conda-forge libstdcxx`"
            ) from error
        raise ImportError(
            f"{recipe.description} does not fit this installation. Delete {file} and run `{recipe.rebuild_command}`; "
            f"if that does not help, build or install sennit afresh"
        ) from error
    return module
