"""Runs real NCCL over sennit, with two ranks on one GPU as separate nodes. It needs only Python and the build.

Exits with 0 if every case passed, 1 if one failed, and 77 without a GPU.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

NO_GPU = 77
CUDA_ERROR = 2
DEADLINE = 240

# Two processes take turns on the GPU, so an operation costs milliseconds whatever its size.
SIZES = "-b 8 -e 32M -f 16 -n 2"
EVERY_REDUCTION = "-b 1M -e 1M -n 1 -w 0 -d all -o all"
BY_NET = (r"Using network sennit", r"via NET/sennit/")
BY_COLLNET = (r"Using network sennit", r"via COLLNET/sennit/", r"AllReduce: \d+ Bytes -> Algo COLLNET_")
NET_ONLY = {"NCCL_COLLNET_ENABLE": "0"}
COLLNET = {"NCCL_COLLNET_ENABLE": "1"}


@dataclass
class Case:
    title: str
    command: str
    logged: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)


CASES = [
    Case("net, all-reduce", f"all_reduce {SIZES}", BY_NET, NET_ONLY),
    Case("net over TCP, all-reduce", f"all_reduce {SIZES}", BY_NET, NET_ONLY | {"SENNIT_TRANSPORT": "tcp"}),
    Case("net, all-to-all", f"alltoall {SIZES}", BY_NET, NET_ONLY),
    Case("CollNet, all-reduce", f"all_reduce {SIZES}", BY_COLLNET, COLLNET),
    Case("CollNet over TCP, all-reduce", f"all_reduce {SIZES}", BY_COLLNET, COLLNET | {"SENNIT_TRANSPORT": "tcp"}),
    Case("CollNet, every type and reduction", f"all_reduce {EVERY_REDUCTION}", BY_COLLNET, COLLNET),
]


def run(build: Path, command: str, variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    name, *flags = command.split()
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("NCCL_", "SENNIT_"))}
    return subprocess.run(
        [build / f"bin/{name}_perf", "--via", "nccl", "-T", "60", *flags],
        env=inherited | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_CONF_FILE": os.devnull} | variables,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=DEADLINE,
    )


def problem_with(case: Case, build: Path, log: Path) -> str | None:
    variables = case.variables | {
        "NCCL_NET_PLUGIN": str(build / "lib/libnccl-net-sennit.so"),
        "NCCL_NET": "sennit",
        "NCCL_TESTS_DEVICE": "0",
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,TUNING",
    }
    try:
        done = run(build, f"{case.command} --ranks 2", variables)
    except subprocess.TimeoutExpired:
        return f"it did not end within {DEADLINE} s"
    output = done.stdout + done.stderr
    log.write_text(output)
    if done.returncode != 0 or "Out of bounds values : 0 OK" not in output:
        return f"status {done.returncode}: {done.stderr.strip()[-500:]}"
    missing = [pattern for pattern in case.logged if not re.search(pattern, output)]
    return f"NCCL's log lacks {missing}" if missing else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    build = parser.parse_args().build.resolve()

    probe = run(build, "all_reduce --ranks 1 -b 8 -e 8", {})
    if probe.returncode == CUDA_ERROR and re.search("cannot open the CUDA driver|cuInit failed", probe.stderr):
        print(f"NOT RUN: there is no GPU. {probe.stderr.strip()}")
        return NO_GPU

    logs = build / "gpu-test-logs"
    logs.mkdir(exist_ok=True)
    for number, case in enumerate(CASES, 1):
        log = logs / f"{number}.log"
        if problem := problem_with(case, build, log):
            print(f"FAILED {case.title}: {problem}\nThe output is in {log}")
            return 1
        print(f"passed {case.title}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
