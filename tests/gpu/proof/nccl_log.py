"""Reads from NCCL's own log what carried a job, since NCCL drops a plugin or its CollNet in silence."""

import re
from pathlib import Path

from proof.runner import StepFailedError

# Each process writes a file in the folder where it starts, line by line.
LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,TUNING", "NCCL_DEBUG_FILE": "nccl-%p.log"}
RANKS = 2
# Older releases log an algorithm as a number.
COLLNET_ALGORITHM = r"(?:COLLNET_\w+|[23])"


class NcclLog:
    def __init__(self, folder: Path) -> None:
        self._texts = [file.read_text(errors="replace") for file in sorted(folder.glob("nccl-*.log"))]

    def require_net(self, name: str) -> None:
        """Both ranks must have used this net and no other, and have connected through it."""
        nets = [set(re.findall(r"Using network (\S+)", text)) for text in self._texts]
        if others := set().union(*nets) - {name}:
            raise StepFailedError(f"NCCL used the network {', '.join(sorted(others))} in place of {name}")
        self._require(f"Using network {name}", RANKS)
        self._require(f"via (COLL)?NET/{name}/", RANKS)

    def require_collnet(self) -> None:
        self._require("via COLLNET/sennit/", RANKS)
        if not self.used_collnet():
            raise StepFailedError("NCCL's log shows no collective that went to CollNet")

    def require_only_collnet(self, size: int) -> None:
        """Every collective of this many bytes must have gone there."""
        choice = rf"\b{size} Bytes -> Algo (\w+) "
        self._require(choice, 1)
        algorithms = [name for text in self._texts for name in re.findall(choice, text)]
        if others := [name for name in algorithms if not re.fullmatch(COLLNET_ALGORITHM, name)]:
            raise StepFailedError(
                f"{len(others)} of {len(algorithms)} collectives of {size} bytes went to algorithm "
                f"{', '.join(sorted(set(others)))} in place of CollNet"
            )

    def require_protocol(self, name: str) -> None:
        number = ["LL", "LL128", "SIMPLE"].index(name)
        self._require(rf"Bytes -> Algo \w+ proto ({name}|{number}) ", 1)

    def used_collnet(self) -> bool:
        """Only rank 0 logs its choices."""
        return bool(self._find(f"Bytes -> Algo {COLLNET_ALGORITHM} "))

    def collnet_has_gpu_buffers(self) -> bool:
        return bool(self._find(r"via COLLNET/sennit/\d+/GDRDMA"))

    def summary(self) -> str:
        version = self._find(r"NCCL version (\S+)") or ["of unknown version"]
        table = self._find(r"Loaded net plugin sennit \((v\d+)\)") or ["unknown"]
        parts = "net and CollNet" if self.used_collnet() else "net"
        return f"NCCL {version[0]} used sennit's {parts}, with ABI {table[0]}"

    def _find(self, pattern: str) -> list[str]:
        """The first match of each process that has one."""
        return [found[0] for text in self._texts if (found := re.findall(pattern, text))]

    def _require(self, pattern: str, ranks: int) -> None:
        if len(self._find(pattern)) < ranks:
            raise StepFailedError(f"NCCL's log lacks '{pattern}'" + (" for a rank" if ranks > 1 else ""))
