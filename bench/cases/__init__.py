"""Every case, in the order of the report."""

from bench.cases import (
    counters,
    fewer_bytes,
    kernels,
    link,
    memory,
    nccl,
    rails,
    scale,
    soft_roce,
    sweeps,
    urgent,
    verbs_cost,
)

MODULES = (sweeps, link, fewer_bytes, rails, nccl, urgent, soft_roce, verbs_cost, kernels, memory, scale, counters)
CASES = {case.name: case for module in MODULES for case in module.CASES}
