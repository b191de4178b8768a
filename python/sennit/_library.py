"""Finds and loads libnccl-net-sennit.so. NCCL, the extensions and ctypes all use this one file, and so one engine."""

import ctypes
import functools
import os
from pathlib import Path

_NAME = "libnccl-net-sennit.so"


@functools.cache
def path() -> Path:
    """Raises ImportError, with the cure, if the library is not built."""
    if given := os.environ.get("_SENNIT_LIBRARY"):  # by `sennit run`, so that Python loads the file that NCCL does
        return Path(given)
    checkout = Path(__file__).resolve().parents[2]
    # BUILD is make's variable, but other projects use that name too.
    candidates = [checkout / build / "lib" / _NAME for build in (os.environ.get("BUILD"), "build") if build]
    for candidate in candidates:
        if candidate.is_file():
            return candidate.resolve()
    if not (checkout / "Makefile").is_file():
        raise ImportError("sennit's Python package works only from its checkout; install it there with `make venv`")
    raise ImportError(f"sennit's library {candidates[-1]} is missing; run make in {checkout}")


@functools.cache
def load() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path()))
    except OSError as error:
        raise ImportError(f"sennit's library cannot be loaded ({error}); build it again with make") from error
