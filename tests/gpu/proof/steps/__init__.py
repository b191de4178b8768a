"""The steps of the test, in their order."""

from proof.runner import Step
from proof.steps import collectives, frameworks, kernels, speed
from proof.testbed import Testbed


def all_steps(bed: Testbed, extensions: frameworks.Extensions) -> list[Step]:
    """Those that need PyTorch's extensions come late, and the race comes after the compiler has left the cores."""
    of_two_ranks = [*collectives.steps(bed), *frameworks.steps(bed, extensions), *speed.steps(bed)]
    for step in of_two_ranks:
        step.obstacle = step.obstacle or bed.gpu.why_unshared()
    return [*kernels.steps(bed), *of_two_ranks]
