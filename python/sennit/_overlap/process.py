"""What the layer does for the whole process, once it has a model: its hooks, and the moments at which nothing may be
pending."""

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo

from sennit import _settings
from sennit._overlap import guards, ledger, optimizers
from sennit._overlap.reducer import Reducer

_reducers: "weakref.WeakSet[Reducer]" = weakref.WeakSet()
# Why nothing can be deferred in this process.
_obstacle: str | None = None


def _stop_deferring(cause: str) -> None:
    """Takes out all that a compiler could trip over, or capture."""
    global _obstacle
    if _obstacle is not None:
        return
    _obstacle = cause
    with guards.LOCK:
        for reducer in list(_reducers):
            reducer.journal.stop_deferring(cause)
            reducer.settle()
        ledger.flush()
        guards.unwrap_parameters()
        optimizers.unguard_state()
        optimizers.uninstall_if_idle()


def _before(owner: object, name: str, cause: str) -> None:
    original: Callable[..., Any] = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _stop_deferring(cause)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def _flush_at_exit() -> None:
    try:
        ledger.flush()
    except RuntimeError as error:
        _settings.log("warn", f"the last step's update was not applied: {error}")


@functools.cache
def _install() -> None:
    # The other ranks still need this one's all-gathers when it exits. multiprocessing skips atexit, but not this.
    threading._register_atexit(_flush_at_exit)  # type: ignore[attr-defined]
    atexit.register(_flush_at_exit)
    # A child cannot wait for its parent's operations.
    os.register_at_fork(before=ledger.flush)

    compiled = "torch.compile is in use, and compiled code would not wait for a pending value"
    if torch._dynamo.convert_frame.FRAME_COUNTER:
        _stop_deferring(compiled)
    elif cause := guards.why_unavailable():
        _stop_deferring(cause)
    else:
        # torch._dynamo.reset() would remove a registered callback.
        _before(torch._dynamo.callback.callback_handler, "run_start_callbacks", compiled)
        _before(torch.cuda.CUDAGraph, "capture_begin", "a CUDA graph is captured, which would not wait for a value")
        guards.wrap_parameters()
        optimizers.guard_state()
        optimizers.install()


def enrol(reducer: Reducer) -> None:
    _install()
    _reducers.add(reducer)
    if _obstacle is not None:
        reducer.journal.stop_deferring(_obstacle)
