"""All that the steps know of the machine."""

from dataclasses import dataclass
from pathlib import Path

from proof.bundle import Bundle
from proof.machine import Gpu, Python
from proof.processes import Variables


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
        return next((python for python in self.pythons if python.packages.keys() & set(packages)), None)

    def nccl_path(self) -> Variables:
        """Lets a program find the NCCL of a wheel: after one on LD_LIBRARY_PATH, and before the system's."""
        wheels = [str(Path(python.nccl).parent) for python in self.pythons if python.nccl]
        given = self.environment.get("LD_LIBRARY_PATH", "")
        return {"LD_LIBRARY_PATH": ":".join(filter(None, [given, *wheels[:1]]))}
