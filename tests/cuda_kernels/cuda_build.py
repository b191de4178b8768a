"""Where this build's CUDA parts are."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD_NAME = os.environ.get("BUILD", "build")
BUILD = ROOT / BUILD_NAME
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}


def run(*command, **variables):
    return subprocess.run(command, cwd=ROOT, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=280)


def need_image():
    """The fatbin that the build embedded."""
    name = (BUILD / "obj/kernels/cuda/image.name").read_text().strip()
    if not name:
        pytest.skip("built without nvcc (make deps-cuda)")
    return ROOT / name


def need_nvcc():
    found = run("tools/find-nvcc", os.environ.get("CUDA_BUILD", f"{BUILD_NAME}/cuda")).stdout.strip()
    nvcc = os.environ.get("NVCC", found)
    if not nvcc:
        pytest.skip("there is no nvcc (make deps-cuda)")
    return str(ROOT / nvcc) if "/" in nvcc else nvcc
