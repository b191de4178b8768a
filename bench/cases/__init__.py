"""Every case, in the order of the report."""

from bench.cases import kernels, link, memory, nccl, sweeps, urgent

CASES = {case.name: case for module in (sweeps, link, nccl, urgent, kernels, memory) for case in module.CASES}
