"""Finds and loads libnccl-net-sennit.so. NCCL, the extensions and ctypes all use this one file, and so one engine."""

import ctypes
import functools
import os
from pathlib import Path

_NAME = "libnccl-net-sennit.so"
_INVALID_ARGUMENT = 1
_PACKAGE = Path(__file__).resolve().parent


def is_installed() -> bool:
    """An installed package holds bin/ and lib/. That of a checkout uses the build folder's."""
    return (_PACKAGE / "lib").is_dir()


@functools.cache
def path() -> Path:
    """Raises ImportError, with the cure, if the library is not built."""
    if given := os.environ.get("_SENNIT_LIBRARY"):  # by `sennit run`, so that Python loads the file that NCCL does
        return Path(given)
    if is_installed():
        return _PACKAGE / "lib" / _NAME
    checkout = _PACKAGE.parents[1]
    # BUILD is make's variable, but other projects use that name too.
    candidates = [checkout / build / "lib" / _NAME for build in (os.environ.get("BUILD"), "build") if build]
    for candidate in candidates:
        if candidate.is_file():
            return candidate.resolve()
    if not (checkout / "Makefile").is_file():
        raise ImportError(f"sennit's library {_PACKAGE / 'lib' / _NAME} is missing; install sennit again")
    raise ImportError(f"sennit's library {candidates[-1]} is missing; run make in {checkout}")


@functools.cache
def load() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path()))
    except OSError as error:
        raise ImportError(f"sennit's library cannot be loaded ({error}); build or install sennit again") from error


def check(status: int, refusal: type[ValueError] = ValueError) -> None:
    """Raises this thread's last error, unless the status is 0: `refusal` for a bad argument, else RuntimeError."""
    if status:
        last_error = load().sennit_last_error
        last_error.restype = ctypes.c_char_p
        message = last_error().decode(errors="replace")
        raise refusal(message) if status == _INVALID_ARGUMENT else RuntimeError(message)
