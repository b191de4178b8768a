"""The library's settings and its logger. The table in base/settings.cc parses and documents each setting."""

import contextlib
import ctypes
import functools
import os
from dataclasses import dataclass

from sennit import _library

_LEVELS = {"warn": 1, "info": 2, "debug": 3}
_TakeField = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


@dataclass(frozen=True)
class Settings:
    log: str
    deterministic: bool
    serve_gloo: bool
    overlap: str
    plan: str
    verify: int
    trace: str
    wire: str
    has_servers: bool


def read() -> Settings:
    """Reads the environment anew. Raises ValueError, naming the variable and what it accepts."""
    fields: dict[str, str] = {}

    def take(name: bytes, value: bytes) -> None:
        fields[name.decode()] = os.fsdecode(value)

    _library.load().sennit_internal_read_settings(_TakeField(take))
    if "error" in fields:
        raise ValueError(fields["error"])
    return Settings(
        log=fields["log"],
        deterministic=fields["deterministic"] == "true",
        serve_gloo=fields["serve_gloo"] == "true",
        overlap=fields["overlap"],
        plan=fields["plan"],
        verify=int(fields["verify"]),
        trace=fields["trace"],
        wire=fields["wire"],
        has_servers=fields["has_servers"] == "true",
    )


def log(level: str, message: str) -> None:
    """Writes one line at the level warn, info or debug, if SENNIT_LOG asks for it."""
    _apply_log_level()
    _library.load().sennit_internal_log(_LEVELS[level], message.replace("\0", r"\0").encode(errors="backslashreplace"))


@functools.cache
def _apply_log_level() -> None:
    with contextlib.suppress(ValueError):  # whoever needs the settings reports it
        read()
