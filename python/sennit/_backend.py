"""The torch.distributed backend "sennit". Its work is done by the extension in _native/backend."""

import atexit
import functools
import multiprocessing
import multiprocessing.util
import os
import sys
from datetime import timedelta
from types import ModuleType
from typing import Protocol, cast

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from sennit import _native


class Held(Protocol):
    """A sum whose all-gather waits for `release`."""

    @property
    def part(self) -> tuple[int, int]:
        """The offset and count of the elements that hold their sums on this rank once `reduced` has ended."""

    @property
    def reduced(self) -> dist.Work: ...

    def release(self, priority: int) -> dist.Work: ...


class Backend(Protocol):
    """What it offers beyond c10d's calls: priorities. Sums are in place and in rank order, of contiguous tensors."""

    @property
    def in_order(self) -> bool: ...

    def hold(self, tensor: torch.Tensor, priority: int) -> Held: ...

    def sum(self, tensor: torch.Tensor, priority: int) -> dist.Work: ...

    def send_at(self, tensor: torch.Tensor, peer: int, priority: int) -> dist.Work:
        """Pairs up only with `receive_at`. `peer` is a rank of the group."""

    def receive_at(self, tensor: torch.Tensor, peer: int, priority: int) -> dist.Work: ...


_extension: ModuleType | None = None  # once a group has been made


def register() -> None:
    _register("sennit", in_order=False)


def register_in_order() -> None:
    """For tests and benchmarks: collectives run one after another, whatever their priorities, as NCCL's do."""
    _register("sennit_in_order", in_order=True)


def create(store: c10d.Store, rank: int, size: int, timeout: timedelta, *, in_order: bool = False) -> c10d.Backend:
    global _extension
    _extension = _native.load("backend")
    _arrange_exit(_extension, os.getpid())
    interfaces = os.environ.get("GLOO_SOCKET_IFNAME", "")
    return cast(c10d.Backend, _extension.create(store, rank, size, timeout, interfaces, in_order))


def of(process_group: dist.ProcessGroup, device_type: str = "cpu") -> Backend | None:
    """None unless sennit serves the group's tensors on such devices, under whichever name."""
    device = torch.device(device_type)
    if _extension is None or device not in getattr(process_group, "_device_types", ()):
        return None
    try:
        backend = process_group._get_backend(device)
    except RuntimeError:  # a group written in Python need have no backend
        return None
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return cast(Backend, backend) if isinstance(backend, _extension.Backend) else None


def finished_at(work: dist.Work) -> float | None:
    """The time.monotonic() at which the engine ended it. None until then, and for another backend's work."""
    return None if _extension is None else cast(float | None, _extension.finished_at(work))


def is_failing() -> bool:
    """Whether this process is on its way out through an exception, and so should not wait long for its peers."""
    error = sys.exception()
    if isinstance(error, SystemExit):  # torch.multiprocessing.spawn turns every exception into one
        error = error.__context__
    return error is not None or hasattr(sys, "last_value")


def _register(name: str, *, in_order: bool) -> None:
    # PyTorch makes a backend the default only of devices that have none, so CUDA stays NCCL's.
    if name.upper() not in dist.Backend._plugins:
        dist.Backend.register_backend(name, functools.partial(create, in_order=in_order), devices=["cpu", "cuda"])


@functools.cache
def _arrange_exit(extension: ModuleType, process: int) -> None:
    failed = False

    def prepare_exit(*, leaving: bool) -> None:
        nonlocal failed
        failed |= is_failing()
        if os.getpid() == process:
            extension.prepare_exit(hurried=failed, leaving=leaving)

    atexit.register(prepare_exit, leaving=False)
    # A rank that multiprocessing has forked ends without exit handlers, and so without the library's farewell.
    # One that it has spawned has them, but they no longer see its exception.
    if multiprocessing.parent_process():
        forked = multiprocessing.get_start_method(allow_none=True) != "spawn"
        multiprocessing.util.Finalize(None, prepare_exit, kwargs={"leaving": forked}, exitpriority=-100)
