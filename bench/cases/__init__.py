"""Every case, in the order of the report."""

from bench.cases import kernels, link, memory, nccl, rails, sweeps, urgent

MODULES = (sweeps, link, rails, nccl, urgent, kernels, memory)
CASES = {case.name: case for module in MODULES for case in module.CASES}
