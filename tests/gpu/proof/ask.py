"""`python ask.py gpu|packages` prints, as JSON, what the CUDA driver says or what this Python has installed.

It is a program of its own because a driver can hang or crash, and because each framework may have its own Python.
"""

import ctypes
import importlib.metadata
import json
import re
import sys
from pathlib import Path
from typing import Any

# Of CUdevice_attribute.
ATTRIBUTES = {"multiprocessors": 16, "compute_mode": 20, "major": 75, "minor": 76}
OF_INTEREST = r"torch|tensorflow(-cpu)?|tf-nightly|jax|jax-cuda\d+-plugin|nvidia-nccl-cu\d+"


def gpu() -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"absent": f"cannot open the CUDA driver ({error})"}

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            words = ctypes.c_char_p()
            driver.cuGetErrorString(status, ctypes.byref(words))
            raise OSError(f"{name} failed with CUDA error {status}: {(words.value or b'unknown').decode()}")

    def number(name: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        call(name, ctypes.byref(answer), *arguments)
        return answer.value

    try:
        call("cuInit", 0)
        device = number("cuDeviceGet", 0)
        name = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name) - 1, device)
        found = {key: number("cuDeviceGetAttribute", which, device) for key, which in ATTRIBUTES.items()}
        return {"name": name.value.decode(errors="replace"), "cuda": number("cuDriverGetVersion"), **found}
    except (OSError, AttributeError) as error:
        return {"absent": str(error)}


def lacks_cuda(torch: importlib.metadata.Distribution) -> bool:
    """Importing PyTorch takes seconds, and not every build for the CPU says so in its version."""
    file = Path(str(torch.locate_file("torch/version.py")))
    return file.is_file() and bool(re.search(r"^cuda\b.*= None", file.read_text(), re.MULTILINE))


def packages() -> dict[str, Any]:
    versions: dict[str, str] = {}
    nccl = ""
    for package in importlib.metadata.distributions():
        name = str(package.metadata.json.get("name")).lower().replace("_", "-")
        if re.fullmatch(OF_INTEREST, name):
            versions.setdefault(name, package.version)
        if name.startswith("nvidia-nccl-cu") and not nccl:
            nccl = next((str(file.locate()) for file in package.files or [] if file.name == "libnccl.so.2"), "")
    cpu_torch = "torch" in versions and lacks_cuda(importlib.metadata.distribution("torch"))
    return {"version": sys.version.split()[0], "packages": versions, "nccl": nccl, "cpu_torch": cpu_torch}


if __name__ == "__main__":
    print("\nanswer:", json.dumps({"gpu": gpu, "packages": packages}[sys.argv[1]]()))
