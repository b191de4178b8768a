"""All that the steps know of the machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from proof.bundle import Bundle
from proof.machine import Gpu, Python
from proof.processes import Variables

OLDEST_TORCH = (2, 11)


@dataclass
class Testbed:
    bundle: Bundle
    gpu: Gpu
    pythons: list[Python]
    environment: Variables
    logs: Path
    # Small sizes, frameworks on the CPU, and no demands on NCCL's log, so that stand-ins can carry the steps.
    rehearsal: bool

    def program(self, name: str) -> Path:
        return self.bundle.folder / "bin" / name

    def python_with(self, *packages: str) -> Python | None:
        """The first that has one of them. For PyTorch, one that can run the steps comes before one that cannot."""
        found = [python for python in self.pythons if python.packages.keys() & set(packages)]
        if "torch" in packages:
            found.sort(key=lambda python: bool(self.torch_obstacle(python)))
        return next(iter(found), None)

    def torch_obstacle(self, python: Python) -> str:
        version = python.packages["torch"]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
            return f"PyTorch {version} is older than {'.'.join(map(str, OLDEST_TORCH))}"
        return f"PyTorch {version} was built without CUDA" if python.cpu_torch and not self.rehearsal else ""

    def nccl_path(self) -> Variables:
        """Lets a program find the NCCL of a wheel: after one on LD_LIBRARY_PATH, and before the system's."""
        wheels = [str(Path(python.nccl).parent) for python in self.pythons if python.nccl]
        given = self.environment.get("LD_LIBRARY_PATH", "")
        return {"LD_LIBRARY_PATH": ":".join(filter(None, [given, *wheels[:1]]))}
