"""The programs that run under the shared timing loop, each with the settings worth trying."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench import parsers
from bench.case import Run
from bench.launch import SCRATCH
from bench.race import Variant
from bench.sizes import KIB, MIB

# The peers take their scratch space from malloc in every call. With these it is not returned and faulted in again.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

OPEN_MPI_BASE = {
    "plm": "isolated",
    "oob_tcp_if_include": "lo",
    "btl_tcp_if_include": "lo",
    "pml": "ob1",
    "coll_tuned_use_dynamic_rules": "1",
}
# Values of coll_tuned_allreduce_algorithm, with their sizes; the first is Open MPI's own choice.
OPEN_MPI_ALGORITHMS = {
    "ignore": (0, sys.maxsize),
    "basic_linear": (0, 128 * KIB),
    "recursive_doubling": (0, 2 * MIB),
    "ring": (8 * KIB, sys.maxsize),
    "segmented_ring": (2 * MIB, sys.maxsize),
    "rabenseifner": (8 * KIB, sys.maxsize),
}


def swept(label: str, start: Callable[[list[str]], str], least: int = 0, most: int = sys.maxsize) -> Variant:
    """`start` runs the program with the timing loop's flags added."""

    def run(sizes: Sequence[int], rough: bool) -> dict[int, parsers.Timing]:
        effort = ["--batches", "2", "--batch-ms", "4"] if rough else ["--batches", "3", "--batch-ms", "15"]
        return parsers.sweep(start([*effort, "--sizes", *map(str, sizes)]), sizes)

    return Variant(label, run, least, most)


@dataclass(frozen=True)
class LocalRanks:
    """The contenders on one host, over "shm" or "tcp"."""

    run: Run
    count: int
    transport: str

    @property
    def crowded(self) -> bool:
        return self.count > len(os.sched_getaffinity(0))

    def sennit(self) -> list[Variant]:
        variables = {"SENNIT_TRANSPORT": self.transport, **self.run.settings}
        command = [self.run.program("sweep_sennit"), "--bind"]
        return [swept("", lambda flags: self.run.launcher.ranks(self.count, command + flags, variables))]

    def open_mpi(self) -> list[Variant]:
        if self.transport == "shm":
            links = {
                "CMA": ({"btl": "self,vader", "btl_vader_single_copy_mechanism": "cma"}, 0),
                "no CMA": ({"btl": "self,vader", "btl_vader_single_copy_mechanism": "none"}, 4 * KIB),
            }
        else:
            eager = {f"btl_tcp_{limit}": str(4 * MIB) for limit in ("eager_limit", "rndv_eager_limit", "max_send_size")}
            links = {"": ({"btl": "self,tcp"}, 0), "eager to 4 MiB": ({"btl": "self,tcp", **eager}, 64 * KIB)}
        variants = []
        for link, (parameters, link_least) in links.items():
            for algorithm, (least, most) in OPEN_MPI_ALGORITHMS.items():
                label = " ".join(filter(None, ["default" if algorithm == "ignore" else algorithm, link]))
                start = self._mpirun({**parameters, "coll_tuned_allreduce_algorithm": algorithm})
                variants.append(swept(label, start, max(least, link_least), most))
        return variants

    def gloo(self) -> list[Variant]:
        choices = [
            ("--algorithm ring --bind", 128 * KIB, sys.maxsize),
            ("--algorithm ring", 128 * KIB, sys.maxsize),  # its reading thread may do better on another CPU
            ("--algorithm ring --segment 256K --bind", 2 * MIB, sys.maxsize),
            ("--algorithm ring --segment 4M --bind", 8 * MIB, sys.maxsize),
            ("--algorithm bcube --bind", 128 * KIB, 8 * MIB),
        ]
        waits = [""] if self.crowded else ["", " --spin"]
        for algorithm in ("sync-ring", "sync-halving"):
            choices += [(f"--algorithm {algorithm} --bind{wait}", 0, 512 * KIB) for wait in waits]
        return [self._peer("sweep_gloo", *choice) for choice in choices]

    def socket_copy(self) -> list[Variant]:
        choices = [
            "--chunk 64K",
            "--chunk 256K",
            "--chunk 1M",
            "--chunk 256K --duplex",
            "--chunk 1M --duplex",
            "--chunk 256K --send-buffer 256K",
        ]
        wait = "" if self.crowded else " --spin"
        return [self._peer("sweep_socket", f"{choice} --bind{wait}") for choice in choices]

    def _peer(self, program: str, choice: str, least: int = 0, most: int = sys.maxsize) -> Variant:
        command = [self.run.program(program), "--meeting", SCRATCH, *choice.split()]
        label = choice.replace("--algorithm ", "").replace("--", "")
        return swept(label, lambda flags: self.run.launcher.ranks(self.count, command + flags, KEEP_HEAP), least, most)

    def _mpirun(self, parameters: dict[str, str]) -> Callable[[list[str]], str]:
        chosen = {**OPEN_MPI_BASE, "mpi_yield_when_idle": str(int(self.crowded)), **parameters}
        variables = {f"OMPI_MCA_{name}": value for name, value in chosen.items()}
        variables |= {**KEEP_HEAP, "HWLOC_COMPONENTS": "-gl"}  # or hwloc looks for X displays
        command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(self.count)]
        command += [self.run.program("sweep_mpi"), "--bind"]
        return lambda flags: self.run.launcher.alone(command + flags, variables)
