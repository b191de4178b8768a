"""Every case, in the order of the report."""

from bench.cases import kernels, link, memory, nccl, rails, sweeps, urgent, verbs_cost

MODULES = (sweeps, link, rails, nccl, urgent, verbs_cost, kernels, memory)
CASES = {case.name: case for module in MODULES for case in module.CASES}
