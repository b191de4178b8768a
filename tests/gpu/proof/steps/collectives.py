"""Checked collectives of two ranks that share the GPU: through NCCL, and through the engine alone."""

import json
from functools import partial
from typing import Any

from proof.nccl_log import LOGGING, NcclLog
from proof.processes import Command, Variables
from proof.runner import Attempt, Step, StepFailedError, StepSkippedError
from proof.testbed import Testbed

NET = {"NCCL_NET": "sennit", "NCCL_COLLNET_ENABLE": "0"}
COLLNET = {"NCCL_NET": "sennit", "NCCL_COLLNET_ENABLE": "1"}
SOCKET = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_TUNER_PLUGIN": "none", "NCCL_COLLNET_ENABLE": "0"}
# NCCL hands over GPU buffers only with GPUDirect, which needs an RDMA port.
GPU_REDUCTION = {"SENNIT_COLLNET_REDUCE": "gpu", "NCCL_IB_DISABLE": "0", "NCCL_NET_GDR_LEVEL": "SYS"}
# Of nccl-tests. CUDA cannot capture the default stream, so they take two runs.
GPU_FLAGS = ["-G 2 -R 1 -M 1", "-y 1 -I 1"]


def plugins(name: str) -> Variables:
    """Unless they are named, a libnccl-net.so or libnccl-tuner.so that the machine has takes sennit's place."""
    return {"NCCL_NET_PLUGIN": name, "NCCL_TUNER_PLUGIN": name}


def waiting_on(wait: str) -> Variables:
    """sennit holds a stream only if CUDA loads no module lazily."""
    return {"SENNIT_GPU_WAIT": wait} | ({"CUDA_MODULE_LOADING": "EAGER"} if wait == "stream" else {})


def sizes(bed: Testbed) -> str:
    """Two processes take turns on the GPU, so an operation costs milliseconds whatever its size."""
    return f"-b 32 -e {'128K' if bed.rehearsal else '32M'} -f 16 -n 2"


def one_size(bed: Testbed) -> str:
    size = "4K" if bed.rehearsal else "1M"
    return f"-b {size} -e {size}"


def every_reduction(bed: Testbed) -> str:
    return f"{one_size(bed)} -n 1 -w 0 -d all -o all"


def run_perf(bed: Testbed, attempt: Attempt, command: str, variables: Variables) -> list[dict[str, Any]]:
    """`command` is a collective's name and its flags. Returns the rows, whose data were all checked and right."""
    name, *flags = command.split()
    words = [str(bed.program(f"{name}_perf")), *flags, "--ranks", "2", "-T", "30", "-J", "results.json"]
    attempt.run(Command(words, variables))
    rows: list[dict[str, Any]] = json.loads((attempt.place / "results.json").read_text())["results"]
    if not rows or any(row["out_of_place"]["nwrong"] != 0 or row["in_place"]["nwrong"] for row in rows):
        raise StepFailedError("its results are wrong, or were not checked")
    return rows


def run_through_nccl(bed: Testbed, attempt: Attempt, command: str, variables: Variables) -> list[dict[str, Any]]:
    """The program gives each rank its own NCCL_HOSTID. NCCL's log must bear out what `variables` ask for."""
    plugin = plugins(str(bed.bundle.library))
    rows = run_perf(bed, attempt, f"{command} --via nccl", bed.nccl_path() | LOGGING | plugin | variables)
    if not bed.rehearsal:
        log = NcclLog(attempt.place)
        log.require_net(variables["NCCL_NET"])
        if variables["NCCL_COLLNET_ENABLE"] == "1":
            log.require_collnet()
        if "NCCL_PROTO" in variables:
            log.require_protocol(variables["NCCL_PROTO"])
    return rows


def check_nccl(bed: Testbed, command: str, variables: Variables, attempt: Attempt) -> list[dict[str, Any]]:
    rows = run_through_nccl(bed, attempt, command, variables)
    used = "" if bed.rehearsal else f"; {NcclLog(attempt.place).summary()}"
    attempt.figures.append(f"{len(rows)} cases were right{used}")
    return rows


def check_collnet_types(bed: Testbed, attempt: Attempt) -> None:
    """NCCL can send every type and reduction there, with avg and mulsum as sums."""
    rows = check_nccl(bed, f"all_reduce {every_reduction(bed)}", COLLNET, attempt)
    if not bed.rehearsal:
        NcclLog(attempt.place).require_only_collnet(rows[0]["size"])


def check_gpu_flags(bed: Testbed, attempt: Attempt) -> None:
    for flags in GPU_FLAGS:
        run_through_nccl(bed, attempt, f"all_reduce {one_size(bed)} -n 2 {flags}", COLLNET)
        attempt.figures.append(f"the results were right with {flags}")


def check_gpu_reduction(bed: Testbed, attempt: Attempt) -> None:
    check_nccl(bed, f"all_reduce {sizes(bed)}", COLLNET | GPU_REDUCTION, attempt)
    if not NcclLog(attempt.place).collnet_has_gpu_buffers():
        raise StepSkippedError("without GPUDirect NCCL gives CollNet host buffers, which were reduced on the CPU")


def check_engine(bed: Testbed, wait: str, transport: str, attempt: Attempt) -> None:
    commands = [f"{name} {sizes(bed)}" for name in ("all_reduce", "reduce_scatter", "all_gather")]
    variables = waiting_on(wait) | {"SENNIT_TRANSPORT": transport}
    results = [
        run_perf(bed, attempt, f"{command} --via engine --buffers device", variables)
        for command in [*commands, f"all_reduce {every_reduction(bed)} -u 1"]
    ]
    largest = results[0][-1]
    attempt.figures.append(
        f"{sum(map(len, results))} cases were right; an all-reduce of {largest['size'] >> 10} KiB over {transport} "
        f"ran at {largest['in_place']['bus_bw']:.2f} GB/s"
    )


def steps(bed: Testbed) -> list[Step]:
    def nccl(name: str, command: str, variables: Variables, share: int = 6) -> Step:
        return Step(name, share, partial(check_nccl, bed, command, variables))

    return [
        nccl("nccl-net", f"all_reduce {sizes(bed)}", NET, share=10),  # it reads NCCL from the disk
        nccl("nccl-net-ll128", f"all_reduce {sizes(bed)}", NET | {"NCCL_PROTO": "LL128"}),
        nccl("nccl-net-all-to-all", f"alltoall {sizes(bed)}", NET),
        nccl("nccl-collnet", f"all_reduce {sizes(bed)}", COLLNET),
        Step("nccl-collnet-types", 10, partial(check_collnet_types, bed)),
        Step("nccl-collnet-on-gpu", 6, partial(check_gpu_reduction, bed), optional=True),
        Step("nccl-gpu-flags", 6, partial(check_gpu_flags, bed)),
        Step("engine-host-wait", 12, partial(check_engine, bed, "host", "tcp")),
        Step("engine-stream-wait", 12, partial(check_engine, bed, "stream", "shm")),
    ]
