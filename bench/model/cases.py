"""Every case, in the order of the report. Each module lists its own in CASES."""

from bench.model import accuracy, drift, fusion

MODULES = (accuracy, fusion, drift)
CASES = {case.name: case for module in MODULES for case in module.CASES}
