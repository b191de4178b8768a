"""Calls a function before the next use of a tensor, however the use comes about.

Operators trip a wire in the dispatcher. What reaches memory without an operator is caught in Python: by wrappers on
`Parameter`, and for a gradient by `gradients.PendingGradient`.
"""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch._C._dynamo.eval_frame import _FrameAction as FrameAction
from torch._C._dynamo.eval_frame import _FrameExecStrategy as FrameExecStrategy
from torch._C._dynamo.eval_frame import set_code_exec_strategy
from torch.nn import Parameter

from sennit import _native

# Must release the guard.
OnUse = Callable[[], None]

Function = TypeVar("Function", bound=Callable[..., Any])

# Held while anything that a guard protects is changed.
LOCK = threading.RLock()

ALIASING_METHODS = ("untyped_storage", "__dlpack__")
ADDRESS_METHODS = ("data_ptr", "const_data_ptr")
ALIASING_PROPERTIES = ("data", "_version")

_guarded: dict[int, tuple[torch.Tensor, OnUse]] = {}
_thread = threading.local()

# For the models' parameters, by id: whether Python code has got the address, which it may keep.
address_taken: dict[int, bool] = {}


@functools.cache
def _tripwire() -> ModuleType:
    module = _native.load("tripwire")
    module.set_handler(_on_trip)
    return module


def why_unavailable() -> str | None:
    try:
        _tripwire()
    except ImportError as error:
        return str(error)
    return None


def has_own_memory(tensor: torch.Tensor) -> bool:
    """Whether it comes from its device's allocator."""
    return bool(_tripwire().has_own_memory(tensor))


def sees_addresses_taken() -> bool:
    """By native code, at any time. Older releases of PyTorch have no hook for it."""
    return bool(_tripwire().sees_addresses_taken)


def guard(tensor: torch.Tensor, on_use: OnUse) -> None:
    touch(tensor)  # two models may share a parameter
    _guarded[id(tensor)] = tensor, on_use
    _tripwire().arm(tensor)


def release(tensor: torch.Tensor) -> None:
    if _guarded.pop(id(tensor), None) is not None:
        _tripwire().disarm(tensor)


def touch(tensor: torch.Tensor) -> None:
    if id(tensor) in _guarded and not is_apart():
        with LOCK:
            if entry := _guarded.get(id(tensor)):
                entry[1]()


def _on_trip(tensor: torch.Tensor | None) -> None:
    if tensor is not None and id(tensor) in _guarded:
        touch(tensor)
    else:  # a storage or a shallow copy, which could be anyone's
        for known, _ in list(_guarded.values()):
            touch(known)


def never_compiled(function: Function) -> Function:
    """For what PyTorch calls: within a compiled function, its frame and those below would be compiled too."""
    skip = FrameAction.SKIP
    set_code_exec_strategy(function.__code__, FrameExecStrategy(skip, skip))  # unlike a wrapper, it costs no time
    return function


def is_apart() -> bool:
    return bool(getattr(_thread, "apart", False))


def _run_without_modes(work: Callable[[], None], wired: bool) -> None:
    if _tripwire.cache_info().currsize:
        tracer = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            _tripwire().run_without_modes(work, wired)
        finally:
            torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]
    else:  # then nothing is deferred, and the script itself is calling
        with torch.no_grad():
            work()


def run_for_script(work: Callable[[], None]) -> None:
    """Runs `work` without gradients, and out of reach of this thread's PyTorch modes."""
    _run_without_modes(work, wired=True)


def run_apart(work: Callable[[], None]) -> None:
    """As `run_for_script`, but past all guards."""

    def unguarded() -> None:
        with torch._C.DisableTorchFunctionSubclass():
            work()

    before, _thread.apart = is_apart(), True
    try:
        _run_without_modes(unguarded, wired=False)
    finally:
        _thread.apart = before


def _touching(original: Callable[..., Any], address: bool) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(self: Parameter, *args: Any, **kwargs: Any) -> Any:
        touch(self)
        if address and id(self) in address_taken:
            address_taken[id(self)] = True
        return original(self, *args, **kwargs)

    return wrapper


@functools.cache
def _wrappers() -> dict[str, Any]:
    wrappers: dict[str, Any] = {
        name: _touching(getattr(Parameter, name), name in ADDRESS_METHODS)
        for name in ALIASING_METHODS + ADDRESS_METHODS
        if hasattr(Parameter, name)
    }
    for name in (*ALIASING_PROPERTIES, "__cuda_array_interface__"):
        original = getattr(Parameter, name)
        address = name not in ALIASING_PROPERTIES
        wrappers[name] = property(_touching(original.__get__, address), _touching(original.__set__, address))
    return wrappers


def wrap_parameters() -> None:
    """`Parameter` inherits all of these names, so deleting the wrappers restores it."""
    for name, wrapper in _wrappers().items():
        setattr(Parameter, name, wrapper)


def unwrap_parameters() -> None:
    for name, wrapper in _wrappers().items():
        if vars(Parameter).get(name) is wrapper:
            delattr(Parameter, name)
