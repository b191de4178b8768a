"""The planner of collectives/training/, through ctypes. Times are in seconds; docs/planner.md has the model."""

import ctypes
import functools
import operator
from collections.abc import Hashable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int32, c_int64
from dataclasses import dataclass

from sennit import _library


@dataclass(frozen=True)
class Tensor:
    """A gradient. Tensors are listed in order of first use."""

    bytes: int
    ready: float  # from the start of backward
    forward: float  # from its first use to the next tensor's
    kind: Hashable  # only tensors of one kind may be fused


@dataclass(frozen=True)
class Cost:
    start: float
    per_byte: float  # of the whole block
    latency: float = 0.0  # after its time on the link, which serves others meanwhile


@dataclass(frozen=True)
class Link:
    """A cost of None means that the link lacks the operation."""

    reduce_scatter: Cost | None
    all_gather: Cost | None
    all_reduce: Cost | None
    preemptive: bool
    host: float = 0.0  # what each operation takes from the thread that computes


@dataclass(frozen=True)
class Block:
    """Part of a bundle, which is its tensors laid end to end and rounded up to the granule."""

    bundle: int
    offset: int
    bytes: int


@dataclass(frozen=True)
class Operation:
    kind: str  # reduce_scatter, all_gather, all_reduce or control
    block: int  # -1 for control
    priority: int  # higher goes first, on a preemptive link


@dataclass(frozen=True)
class Plan:
    scheme: str
    step: float
    scores: dict[str, float]  # the step of each scheme that was tried
    bundles: list[list[int]]  # in order of first use; one that holds no bytes has no block
    blocks: list[Block]
    operations: list[Operation]  # in launch order


# These mirror collectives/training/exports.h.
class _CTensor(ctypes.Structure):
    _fields_ = (("bytes", c_int64), ("ready", c_double), ("forward", c_double), ("kind", c_int32))


class _CCost(ctypes.Structure):
    _fields_ = (("start", c_double), ("per_byte", c_double), ("latency", c_double))


class _CRequest(ctypes.Structure):
    _fields_ = (
        ("tensors", POINTER(_CTensor)),
        ("tensor_count", c_int64),
        ("reduce_scatter", POINTER(_CCost)),
        ("all_gather", POINTER(_CCost)),
        ("all_reduce", POINTER(_CCost)),
        ("granule", c_int64),
        ("gap", c_double),
        ("host", c_double),
        ("scheme", c_char_p),
        ("preemptive", c_bool),
        ("needs_norms", c_bool),
    )


class _CScore(ctypes.Structure):
    _fields_ = (("scheme", c_char_p), ("step", c_double))


class _CBlock(ctypes.Structure):
    _fields_ = (("bundle", c_int64), ("offset", c_int64), ("bytes", c_int64))


class _COperation(ctypes.Structure):
    _fields_ = (("kind", c_char_p), ("block", c_int32), ("priority", c_int32))


class _CResult(ctypes.Structure):
    _fields_ = (
        ("scheme", c_char_p),
        ("step", c_double),
        ("bundle_of", POINTER(c_int32)),
        ("scores", POINTER(_CScore)),
        ("score_count", c_int64),
        ("blocks", POINTER(_CBlock)),
        ("block_count", c_int64),
        ("operations", POINTER(_COperation)),
        ("operation_count", c_int64),
    )


def plan(
    tensors: Sequence[Tensor],
    link: Link,
    *,
    granule: int,
    gap: float = 0,
    needs_norms: bool = False,
    scheme: str = "auto",
) -> Plan:
    """The best plan of `scheme`, or of all with "auto". The same input gives the same plan. Raises ValueError.

    `gap` runs from the end of backward to the first use. With `needs_norms`, control follows every reduction and
    forward waits for it.
    """
    request = _request(tensors, link, granule, gap, needs_norms, scheme)
    result = POINTER(_CResult)()
    _library.check(_loaded().sennit_internal_plan(ctypes.byref(request), ctypes.byref(result)))
    try:
        return _plan_from(result.contents, len(tensors))
    finally:
        _loaded().sennit_internal_plan_free(result)


def step_under(
    earlier: Plan, tensors: Sequence[Tensor], link: Link, *, granule: int, gap: float = 0, needs_norms: bool = False
) -> float:
    """The step that a plan takes at other times and costs. Raises ValueError if it was made for other tensors."""
    bundle_of = {tensor: bundle for bundle, members in enumerate(earlier.bundles) for tensor in members}
    if sorted(bundle_of) != list(range(len(tensors))):
        raise ValueError(f"the plan was made for {len(bundle_of)} tensors, not for these {len(tensors)}")
    blocks = [_CBlock(block.bundle, block.offset, block.bytes) for block in earlier.blocks]
    operations = [_COperation(each.kind.encode(), each.block, each.priority) for each in earlier.operations]
    c_plan = _CResult(
        bundle_of=(c_int32 * len(tensors))(*(bundle_of[tensor] for tensor in range(len(tensors)))),
        blocks=(_CBlock * len(blocks))(*blocks),
        block_count=len(blocks),
        operations=(_COperation * len(operations))(*operations),
        operation_count=len(operations),
    )
    request = _request(tensors, link, granule, gap, needs_norms, earlier.scheme)
    step = c_double()
    _library.check(_loaded().sennit_internal_plan_step(ctypes.byref(request), ctypes.byref(c_plan), ctypes.byref(step)))
    return step.value


def _request(
    tensors: Sequence[Tensor], link: Link, granule: int, gap: float, needs_norms: bool, scheme: str
) -> _CRequest:
    kinds: dict[Hashable, int] = {}
    c_tensors = (_CTensor * len(tensors))()
    for index, tensor in enumerate(tensors):
        size = _int64(tensor.bytes, f"the size of tensor {index}")
        c_tensors[index] = _CTensor(size, tensor.ready, tensor.forward, kinds.setdefault(tensor.kind, len(kinds)))
    costs = [
        None if cost is None else ctypes.pointer(_CCost(cost.start, cost.per_byte, cost.latency))
        for cost in (link.reduce_scatter, link.all_gather, link.all_reduce)
    ]
    granule = _int64(granule, "the granule")
    return _CRequest(
        c_tensors, len(tensors), *costs, granule, gap, link.host, scheme.encode(), link.preemptive, needs_norms
    )


@functools.cache
def _loaded() -> ctypes.CDLL:
    library = _library.load()
    library.sennit_internal_plan_free.restype = None
    return library


def _int64(value: int, name: str) -> int:
    """ctypes would drop the high bits without a word."""
    if not -(2**63) <= operator.index(value) < 2**63:
        raise ValueError(f"{name} is {value} bytes, which does not fit in 64 bits")
    return value


def _plan_from(result: _CResult, tensor_count: int) -> Plan:
    bundles: dict[int, list[int]] = {}
    for tensor, bundle in enumerate(result.bundle_of[:tensor_count]):
        bundles.setdefault(bundle, []).append(tensor)
    return Plan(
        scheme=result.scheme.decode(),
        step=result.step,
        scores={score.scheme.decode(): score.step for score in result.scores[: result.score_count]},
        bundles=list(bundles.values()),
        blocks=[Block(block.bundle, block.offset, block.bytes) for block in result.blocks[: result.block_count]],
        operations=[
            Operation(operation.kind.decode(), operation.block, operation.priority)
            for operation in result.operations[: result.operation_count]
        ],
    )
