"""Serves PyTorch's requests for "gloo" with sennit's backend.

PyTorch makes its Gloo group as always, and then sennit takes over that group's CPU tensors. So the group keeps its
name and passes PyTorch's checks, Gloo still has the CUDA tensors, and whatever goes wrong, Gloo is there.
"""

import contextlib
import ctypes
import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import DebugLevel, PrefixStore, Store, get_debug_level
from torch.distributed import distributed_c10d

from sennit import _library, _settings

_CPU = torch.device("cpu")
_Kind = dist.ProcessGroup.BackendType
_READY = "ready with sennit "


class _Served(NamedTuple):
    gloo: Any
    backend: Any
    kind: _Kind  # that the group files `backend` under


_served: weakref.WeakKeyDictionary[dist.ProcessGroup, _Served] = weakref.WeakKeyDictionary()
_said: set[str] = set()


def serve_new_groups() -> None:
    _wrap("_new_process_group_helper", _new_group)
    _wrap("split_group", _split_group)
    if not hasattr(distributed_c10d, "set_timeout"):  # which reaches every backend
        _wrap("_set_pg_timeout", _set_timeout)


def _wrap(name: str, around: Callable[[Callable[[], Any], dict[str, Any]], Any]) -> None:
    """Sends calls of a function of PyTorch's to around(the call itself, its arguments by name)."""
    original = getattr(distributed_c10d, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        return around(lambda: original(*arguments, **named), signature.bind(*arguments, **named).arguments)

    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapped)


def _new_group(make: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """All ranks must choose alike, though some may have no compiler, or may not be under `sennit run` at all.

    Each leaves a note in the store before it connects to the others through Gloo. So once that is done, every note
    that will ever come is there, and all ranks read the same without waiting.
    """
    members = arguments["global_ranks_in_group"]
    if (members and dist.get_rank() not in members) or not _asks_for_gloo(arguments["backend"]):
        return make()
    if arguments.get("enable_reconfigure"):  # ranks come and go, which sennit's groups do not allow
        return make()
    notes = PrefixStore(f"sennit-run/{arguments['group_name']}", arguments["store"])
    note = _note()
    notes.set(str(arguments["group_rank"]), note)

    group, store = make()
    reason = _objection(notes, members or range(group.size())) if note.startswith(_READY) else note
    if reason is not None:
        _leave_to_gloo(group, reason)
    else:
        _serve(group, store)
    return group, store


def _asks_for_gloo(backend: str) -> bool:
    if "gloo" not in backend.lower() and backend != dist.Backend.UNDEFINED:
        return False
    return distributed_c10d.BackendConfig(dist.Backend(backend)).get_device_backend_map().get("cpu") == "gloo"


def _note() -> str:
    """_READY and a version, or why this rank is not."""
    if (transport := os.environ.get("GLOO_DEVICE_TRANSPORT", "TCP")) != "TCP":
        return f"GLOO_DEVICE_TRANSPORT asks for {transport}"  # encryption or RDMA
    if os.environ.get("TORCH_GLOO_LAZY_INIT", "0").lower() not in ("", "0", "n", "no", "f", "false"):
        return "TORCH_GLOO_LAZY_INIT is set"  # and then no rank waits for another's note
    if get_debug_level() == DebugLevel.DETAIL:
        return "TORCH_DISTRIBUTED_DEBUG=DETAIL checks Gloo's calls"
    return _readiness()


@functools.cache
def _readiness() -> str:
    try:
        from sennit import _native

        _native.load("backend")
    except Exception as error:
        return str(error).encode(errors="backslashreplace").decode()
    version = _library.load().sennit_version
    version.restype = ctypes.c_char_p
    return _READY + str(version().decode())


def _objection(store: Store, members: Sequence[int]) -> str | None:
    keys = [str(place) for place in range(len(members))]
    if not store.check(keys):
        return "some ranks were not started with `sennit run`, or with other flags"
    notes = [note.decode(errors="replace") for note in store.multi_get(keys)]
    for rank, note in zip(members, notes, strict=True):
        if not note.startswith(_READY):
            return f"on rank {rank}, {note}"
    return "the ranks have different versions of sennit" if len(set(notes)) > 1 else None


def _serve(group: dist.ProcessGroup, store: Store) -> None:
    from sennit import _backend

    gloo: Any = group._get_backend(_CPU)
    if not isinstance(gloo, dist.ProcessGroupGloo):  # TorchComms stands in for it
        return
    backend: Any = None
    failure = "another rank could not start sennit's backend"
    try:
        backend = _backend.create(PrefixStore("sennit", store), group.rank(), group.size(), gloo.options._timeout)
    except Exception as error:
        failure = str(error)
    failures = torch.tensor([backend is None], dtype=torch.int32, device=_CPU)
    gloo.allreduce([failures]).wait()  # type: ignore[attr-defined]
    if backend is None or failures.item():
        _leave_to_gloo(group, failure)
        return

    # A group holds one backend of each kind.
    names = dist.get_backend_config(group).replace(":", ",").split(",")[1::2]
    taken = {dist.Backend.backend_type_map.get(name, _Kind.CUSTOM) for name in names}
    kind = next(kind for kind in (_Kind.CUSTOM, _Kind.UCC, _Kind.MPI, _Kind.XCCL) if kind not in taken)
    group._register_backend(_CPU, kind, backend)
    group._set_group_name(group.group_name)
    group._set_group_desc(group.group_desc)
    _served[group] = _Served(gloo, backend, kind)
    _settings.log("info", f"sennit serves the gloo group '{group.group_name}' of {group.size()} ranks")


def _leave_to_gloo(group: dist.ProcessGroup, reason: str) -> None:
    """One rank says so for the group, and once for each reason."""
    speaks = group.rank() == 0 and reason not in _said
    _said.add(reason)
    _settings.log("warn" if speaks else "info", f"gloo is left to Gloo: {' '.join(reason.split())}")


@contextlib.contextmanager
def _with_gloo_in_place(group: dist.ProcessGroup) -> Iterator[None]:
    gloo, backend, kind = _served[group]
    group._register_backend(_CPU, _Kind.GLOO, gloo)
    try:
        yield
    finally:
        group._register_backend(_CPU, kind, backend)


def _served_group(named: object) -> dist.ProcessGroup | None:
    group = dist.group.WORLD if named is None else named
    return group if isinstance(group, dist.ProcessGroup) and group in _served else None


def _split_group(split: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """Device meshes call this. Gloo is split, and the child is served like its parent."""
    parent = _served_group(arguments.get("parent_pg"))
    if parent is None:
        return split()
    with _with_gloo_in_place(parent):
        child = split()
    if isinstance(child, dist.ProcessGroup) and _CPU in child._device_types:
        _serve(child, child.get_group_store())
    return child


def _set_timeout(set_timeout: Callable[[], None], arguments: dict[str, Any]) -> None:
    """Older releases set the timeout only of backends that they know."""
    group = _served_group(arguments.get("group"))
    if group is None:
        set_timeout()
        return
    with _with_gloo_in_place(group):
        set_timeout()
    _served[group].backend.set_timeout(arguments["timeout"])
