"""Every case, in the order of the report. Each module lists its own in CASES."""

from bench.model import accuracy, drift, fusion, speed

MODULES = (accuracy, fusion, drift, speed)
CASES = {case.name: case for module in MODULES for case in module.CASES}
