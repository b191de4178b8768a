"""What this machine has: its GPU, its Pythons, and the environment that every step starts from."""

import contextlib
import json
import os
import platform
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proof.processes import Command, Process, Variables, wait_for

ANSWER_SECONDS = 40
# NVIDIA's kernel driver has one of these: on Linux, under WSL, and on Tegra.
DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")

# Settings that would change what is tested, and proxies, to which gRPC would send even its local connections.
DROPPED = r"^(_?SENNIT_|NCCL_|TORCH_NCCL_|TORCHELASTIC_|GLOO_)|_PROXY$"
# No log can hold a secret that no step was given.
SECRET = r"KEY|TOKEN|SECRET|PASS|CRED|AUTH|COOKIE|PRIVATE"


class CannotRunError(Exception):
    pass


class NoGpuError(Exception):
    pass


def clean_environment() -> Variables:
    """Keeps all traffic on loopback, and all ranks on the first GPU."""
    kept = {name: value for name, value in os.environ.items() if not re.search(f"{DROPPED}|{SECRET}", name.upper())}
    return kept | {
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_MNNVL_ENABLE": "0",  # it would join the two nodes by NVLink
        "NCCL_RAS_ENABLE": "0",  # it listens on a fixed port
        "NCCL_CONF_FILE": os.devnull,
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
    }


def ask(python: str, question: str, environment: Variables, folder: Path) -> dict[str, Any]:
    command = Command([python, Path(__file__).with_name("ask.py"), question])
    try:
        process = Process(command, environment, folder / f"{question}.log")
    except OSError as error:
        raise CannotRunError(f"cannot start {python}: {error.strerror}") from error
    status = wait_for([process], time.monotonic() + ANSWER_SECONDS)
    if answer := re.search(r"^answer: (.*)$", process.output, re.MULTILINE):
        return dict(json.loads(answer[1]))
    end = f"did not end within {ANSWER_SECONDS} s" if status is None else f"ended with status {status}"
    raise CannotRunError(f"`{command}` {end}: {process.output.strip()[-500:]}")


@dataclass
class Gpu:
    name: str
    cuda: int
    multiprocessors: int
    compute_mode: int
    major: int
    minor: int

    @classmethod
    def find(cls, environment: Variables, folder: Path) -> "Gpu":
        answer = ask(sys.executable, "gpu", environment, folder)
        if "absent" in answer:
            raise NoGpuError(answer["absent"])
        return cls(**answer)

    def why_unreal(self) -> str:
        if "stand-in" in self.name.lower():
            return f"the CUDA driver is a stand-in, whose device is '{self.name}'"
        if not any(map(os.path.exists, DEVICE_FILES)):
            return f"a CUDA driver offers '{self.name}', but there is no {DEVICE_FILES[0]}"
        return ""

    def why_unshared(self) -> str:
        return "the GPU's compute mode does not let two processes use it" if self.compute_mode else ""

    def facts(self) -> dict[str, str]:
        release = ["no kernel module"]
        with contextlib.suppress(OSError):
            release = re.findall(r" (\d+\.\d+[.\d]*) ", Path("/proc/driver/nvidia/version").read_text())[:1]
        return {
            "GPU": f"{self.name}, sm_{self.major}{self.minor}, {self.multiprocessors} multiprocessors",
            "Driver": ", ".join([f"CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}", *release]),
        }


@dataclass
class Python:
    path: str
    version: str
    packages: dict[str, str]
    nccl: str  # the library of NCCL's wheel, if there is one
    cpu_torch: bool = False  # its PyTorch was built without CUDA

    @classmethod
    def at(cls, path: str, environment: Variables, folder: Path) -> "Python":
        return cls(path, **ask(path, "packages", environment, folder))

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {version}" for name, version in sorted(self.packages.items()))
        return f"{self.path} {self.version}, with {listed or 'no framework'}"


def host_facts() -> dict[str, str]:
    system, processor = platform.system(), [platform.machine()]
    with contextlib.suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
        processor += re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    return {
        "Date": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
        "System": f"{system}, kernel {platform.release()}, {' '.join(platform.libc_ver())}",
        "Processor": f"{', '.join(processor)}, {len(os.sched_getaffinity(0))} cores",
    }
