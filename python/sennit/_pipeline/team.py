"""The ranks of a pipeline and of its replicas, and all that they exchange outside PyTorch's schedule."""

import pickle
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from sennit import _backend
from sennit._pipeline.errors import FailedError, RefusedError, ShapesChangedError
from sennit._pipeline.trees import Parcel, Tree

HOST = torch.device("cpu")
# The schedule's activations and gradients go at the backend's usual priority, 0.
BULK_PRIORITY = -1

_LENGTH_BYTES = 8
_FIRST_ROUND_BYTES = 1024  # a step's messages mostly fit, and then take one collective
_PIECE_BYTES = 32 << 20  # the most that a tensor in host memory takes on the device as it passes
_PROBE_BYTES, _PROBE_ROUNDS = 1 << 20, 3

T = TypeVar("T")


class Link(NamedTuple):
    round_trip: float
    bandwidth: float


class _Outcome(NamedTuple):
    rank: int
    doing: str
    value: Any  # or the error's text
    error: type[Exception] | None = None


def groups_of(mesh: DeviceMesh | None) -> tuple[dist.ProcessGroup, dist.ProcessGroup | None]:
    """This rank's pipeline, and its replicas if it has any."""
    if not dist.is_initialized():
        raise RefusedError("a pipeline needs a process group, even on one rank; call init_process_group first")
    if mesh is None:
        assert dist.group.WORLD
        return dist.group.WORLD, None
    names = mesh.mesh_dim_names or ()
    if mesh.ndim > 2 or (mesh.ndim == 2 and "pp" not in names):
        raise RefusedError(
            f"the mesh has {mesh.ndim} dimensions named {names}; give it one named 'pp' for the stages, and at most "
            f"one more for replicas"
        )
    if mesh.get_coordinate() is None:
        raise RefusedError(f"rank {dist.get_rank()} is not in the mesh; make the pipeline only on the ranks that are")
    axis = names.index("pp") if mesh.ndim == 2 else 0
    replicated = mesh.ndim == 2 and mesh.size(1 - axis) > 1
    return mesh.get_group(axis), mesh.get_group(1 - axis) if replicated else None


def backends_of(group: dist.ProcessGroup) -> dict[str, str]:
    """By the type of device."""
    pairs = (entry.partition(":") for entry in dist.get_backend_config(group).split(","))
    return {device: name for device, _, name in pairs}


class Team:
    def __init__(self, pipeline: dist.ProcessGroup, replicas: dist.ProcessGroup | None, device: torch.device) -> None:
        self.pipeline, self._replicas, self.device = pipeline, replicas, device
        self.stage, self.stages = pipeline.rank(), pipeline.size()
        self.replica, self.replicas = (replicas.rank(), replicas.size()) if replicas else (0, 1)
        self.is_first, self.is_last = self.stage == 0, self.stage == self.stages - 1
        self.leads = self.is_first and self.replica == 0
        self._engine = _backend.of(pipeline, device.type)

    def check_backend(self) -> None:
        name = backends_of(self.pipeline).get(self.device.type)
        if name is None or (name == "gloo" and self.device.type == "cuda" and not self._engine and self.stages > 1):
            raise RefusedError(
                f"the process group cannot send tensors on {self.device}; use the backend sennit, or else nccl for a "
                f"GPU and gloo for the CPU"
            )

    def agree(self, doing: str, action: Callable[[], T]) -> list[list[T]]:
        """Runs `action` on every rank, and gives its values by replica and stage. If it raises anywhere, all raise."""
        cause = None
        try:
            mine = pickle.dumps(_Outcome(dist.get_rank(), doing, action()))
        except Exception as error:
            cause = error
            mine = pickle.dumps(self._outcome_of(doing, error))
        row = self._gather(self.pipeline, mine)
        rows = [row]
        if self._replicas:
            rows = [pickle.loads(each) for each in self._gather(self._replicas, pickle.dumps(row))]
        outcomes: list[list[_Outcome]] = [[pickle.loads(each) for each in row] for row in rows]
        if error_of_all := _error_among([outcome for row in outcomes for outcome in row]):
            raise error_of_all from cause
        return [[outcome.value for outcome in row] for row in outcomes]

    def send(self, flats: Iterable[Tensor], stage: int) -> None:
        """Blocks, as `receive` does. Ranks that take their transfers in one common order cannot deadlock."""
        for piece in _pieces(flats):
            if self._engine:
                self._engine.send_at(piece.to(self.device), stage, BULK_PRIORITY).wait()
            else:
                dist.send(piece.to(self.device), group=self.pipeline, group_dst=stage)

    def receive(self, flats: Iterable[Tensor], stage: int) -> None:
        for piece in _pieces(flats):
            landing = piece if piece.device == self.device else torch.empty_like(piece, device=self.device)
            if self._engine:
                self._engine.receive_at(landing, stage, BULK_PRIORITY).wait()
            else:
                dist.recv(landing, group=self.pipeline, group_src=stage)
            if landing is not piece:
                piece.copy_(landing)

    def send_parcel(self, parcel: Parcel, stage: int) -> None:
        self.send([torch.tensor([len(parcel.label)]), _tensor_on(bytearray(parcel.label)), *parcel.flats], stage)

    def receive_tree(self, stage: int, device: torch.device) -> Tree:
        length = torch.tensor([0])
        self.receive([length], stage)
        label = bytearray(int(length))
        self.receive([_tensor_on(label)], stage)
        parcel = Parcel.blank(bytes(label), device)
        self.receive(parcel.flats, stage)
        return parcel.open()

    def from_first_replica(self, tree: Tree) -> Tree:
        """The other replicas get copies of the first's tensors, on the device."""
        if not self._replicas:
            return tree
        parcel = Parcel.of(None if self.replica else tree)
        label = self._gather(self._replicas, parcel.label)[0]
        parcel = Parcel.blank(label, self.device) if self.replica else parcel
        for piece in _pieces(parcel.flats):
            as_bytes = piece.to(self.device).as_strided(piece.shape, (1,)).view(torch.uint8)
            dist.broadcast(as_bytes, group=self._replicas, group_src=0)
        return parcel.open() if self.replica else tree

    def start_sum(self, flat: Tensor) -> dist.Work:
        """Over the replicas, in place."""
        assert self._replicas
        if engine := _backend.of(self._replicas, self.device.type):
            return engine.sum(flat, BULK_PRIORITY)
        work = dist.all_reduce(flat, group=self._replicas, async_op=True)
        assert work
        return work

    def measure_link(self) -> Link:
        """The worst between any neighbours."""
        mine = Link(0, float("inf"))
        for parity in (0, 1):
            if self.stage % 2 == parity and not self.is_last:
                small, large = (self._time_sending(size) for size in (1, _PROBE_BYTES))
                mine = Link(small, _PROBE_BYTES / max(large - small, large / 10))
            elif self.stage % 2 != parity and not self.is_first:
                for size in [1] * _PROBE_ROUNDS + [_PROBE_BYTES] * _PROBE_ROUNDS:
                    self.receive([torch.empty(size, dtype=torch.uint8, device=self.device)], self.stage - 1)
                    self.send([torch.zeros(1)], self.stage - 1)
        links = [link for row in self.agree("measuring the link", lambda: mine) for link in row]
        return Link(max(link.round_trip for link in links), min(link.bandwidth for link in links))

    def _time_sending(self, size: int) -> float:
        payload = torch.zeros(size, dtype=torch.uint8, device=self.device)
        times = []
        for _ in range(_PROBE_ROUNDS):
            start = time.perf_counter()
            self.send([payload], self.stage + 1)
            self.receive([torch.zeros(1)], self.stage + 1)
            times.append(time.perf_counter() - start)
        return min(times)

    def _outcome_of(self, doing: str, error: Exception) -> _Outcome:
        rank = dist.get_rank()
        if isinstance(error, RefusedError):
            return _Outcome(rank, doing, f"{error} (found on rank {rank})", type(error))
        text = "".join(traceback.format_exception_only(error)).strip()
        return _Outcome(rank, doing, f"{doing} failed on rank {rank}, stage {self.stage}: {text}", FailedError)

    def _gather(self, group: dist.ProcessGroup, message: bytes) -> list[bytes]:
        if group.size() == 1:
            return [message]
        message = len(message).to_bytes(_LENGTH_BYTES, "little") + message
        parts = self._gather_padded(group, message[:_FIRST_ROUND_BYTES], _FIRST_ROUND_BYTES)
        ends = [_LENGTH_BYTES + int.from_bytes(part[:_LENGTH_BYTES], "little") for part in parts]
        if max(ends) > _FIRST_ROUND_BYTES:
            rests = self._gather_padded(group, message[_FIRST_ROUND_BYTES:], max(ends) - _FIRST_ROUND_BYTES)
            parts = [part + rest for part, rest in zip(parts, rests, strict=True)]
        return [part[_LENGTH_BYTES:end] for part, end in zip(parts, ends, strict=True)]

    def _gather_padded(self, group: dist.ProcessGroup, message: bytes, size: int) -> list[bytes]:
        device = HOST if "cpu" in backends_of(group) else self.device
        everyones = bytearray(size * group.size())
        gathered = _tensor_on(everyones).to(device)
        dist.all_gather(list(torch.split(gathered, size)), _tensor_on(bytearray(message.ljust(size))).to(device), group)
        _tensor_on(everyones).copy_(gathered)
        return [bytes(everyones[start : start + size]) for start in range(0, len(everyones), size)]


def _error_among(outcomes: Sequence[_Outcome]) -> Exception | None:
    first = outcomes[0]
    if other := next((outcome for outcome in outcomes if outcome.doing != first.doing), None):
        return RefusedError(
            f"rank {first.rank} is in {first.doing} while rank {other.rank} is in {other.doing}; call the pipeline's "
            f"methods on all ranks, in the same order"
        )
    # Changed shapes lead to a second try, which would be in vain beside any other error.
    for outcome in sorted(outcomes, key=lambda outcome: outcome.error is ShapesChangedError):
        if outcome.error:
            return outcome.error(outcome.value)
    return None


def _tensor_on(memory: bytearray) -> Tensor:
    return torch.frombuffer(memory, dtype=torch.uint8)


def _pieces(flats: Iterable[Tensor]) -> list[Tensor]:
    return [piece for flat in flats if flat.numel() for piece in torch.split(flat, _PIECE_BYTES // flat.itemsize)]
