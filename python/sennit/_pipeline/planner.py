"""The planner of collectives/pipeline/, through ctypes. Its problem.h explains the fields."""

import ctypes
import itertools
import math
from collections.abc import Sequence
from ctypes import POINTER, byref, c_double, c_int32, c_int64
from dataclasses import dataclass, replace
from typing import NamedTuple

from sennit import _library
from sennit._pipeline.errors import RefusedError
from sennit._pipeline.plan import MODES, Plan, plan_of

UNLIMITED = 2**63 - 1
_LETTERS = dict(zip(MODES, "KRS", strict=True))
_WORDS = dict(zip("KRS", MODES, strict=True))


class Layer(NamedTuple):
    forward: float
    backward: float = 0
    saved: int = 0
    input: int = 0
    weights: int = 0
    boundary: int = 0


class Device(NamedTuple):
    memory: int = UNLIMITED
    slowness: float = 1
    swap_bandwidth: float = 0


@dataclass(frozen=True)
class Problem:
    layers: Sequence[Layer]
    devices: Sequence[Device]
    microbatches: int
    link_bandwidth: float = math.inf


# These mirror collectives/pipeline/exports.h.
class _CLayer(ctypes.Structure):
    _fields_ = tuple(zip(Layer._fields, (c_double, c_double, c_int64, c_int64, c_int64, c_int64), strict=True))


class _CDevice(ctypes.Structure):
    _fields_ = tuple(zip(Device._fields, (c_int64, c_double, c_double), strict=True))


class _CProblem(ctypes.Structure):
    _fields_ = (
        ("layers", POINTER(_CLayer)),
        ("devices", POINTER(_CDevice)),
        ("layer_count", c_int32),
        ("stage_count", c_int32),
        ("microbatches", c_int32),
        ("link_bandwidth", c_double),
    )


class _CStage(ctypes.Structure):
    _fields_ = (("time", c_double), ("memory", c_int64))


def plan(problem: Problem) -> Plan:
    """The same problem gives the same plan. Refuses, with the least memory that would do, if nothing fits."""
    cuts = (c_int32 * (len(problem.devices) + 1))()
    letters = ctypes.create_string_buffer(len(problem.layers) + 1)
    status = _library.load().sennit_internal_pipeline_plan(byref(_request(problem)), cuts, letters)
    _library.check(status, RefusedError)
    modes = [_WORDS[letter] for letter in letters.value.decode()]
    return assess(problem, plan_of([modes[begin:end] for begin, end in itertools.pairwise(cuts)]))


def assess(problem: Problem, given: Plan) -> Plan:
    """The plan with its predictions. It need not fit."""
    count = len(problem.devices)
    cuts = (c_int32 * (count + 1))(0, *(stage.layers.stop for stage in given.stages))
    letters = "".join(_LETTERS[mode] for stage in given.stages for mode in stage.modes).encode()
    costs, step = (_CStage * count)(), c_double()
    status = _library.load().sennit_internal_pipeline_assess(
        byref(_request(problem)), cuts, letters, costs, byref(step)
    )
    _library.check(status, RefusedError)
    pairs = zip(given.stages, costs, strict=True)
    return Plan(tuple(replace(stage, seconds=cost.time, memory=cost.memory) for stage, cost in pairs), step.value)


def _request(problem: Problem) -> _CProblem:
    layers = (_CLayer * len(problem.layers))(*(_CLayer(*layer) for layer in problem.layers))
    devices = (_CDevice * len(problem.devices))(*(_CDevice(*device) for device in problem.devices))
    return _CProblem(layers, devices, len(layers), len(devices), problem.microbatches, problem.link_bandwidth)
