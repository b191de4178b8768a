"""Installs sennit as a user would, from a copy of the checkout, and looks at what arrives."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2].resolve()
BUILD = (ROOT / os.environ.get("BUILD", "build")).resolve()
FULL = "TEST_FULL" in os.environ
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
LIBRARY = "libnccl-net-sennit.so"
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
GLIBC = re.compile(r"(libc|libm|libdl|libpthread|librt|ld-linux[-\w]*)\.so\.\d")
SMALL_RUN = ["--ranks", "2", "-b", "1K", "-e", "1K", "-n", "1", "-w", "1"]

# NCCL_IB_DISABLE makes a host with RDMA like one without.
_BASE = {"NCCL_CONF_FILE": os.devnull, "NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
_NOT_INHERITED = ("NCCL_", "SENNIT_", "_SENNIT_", "PYTHON", "LD_", "MAKE", "BUILD", "GIT_", "PREFIX", "DESTDIR")


def execute(command, variables=None, cwd="/", timeout=280):
    """Runs outside the checkout. A variable that is None is unset."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    wanted = inherited | _BASE | (variables or {})
    environment = {name: str(value) for name, value in wanted.items() if value is not None}
    return subprocess.run(
        command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
    )


def output(command, variables=None, **options) -> str:
    done = execute(command, variables, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout


def complaint(command, variables=None, **options) -> str:
    done = execute(command, variables, **options)
    assert done.returncode != 0, done.stdout
    return done.stdout + done.stderr


def copy_checkout(folder: Path) -> Path:
    def left_out(parent, names):
        at_top = ("build", "dist", "shared", ".") if Path(parent) == ROOT else ()
        made = ("__pycache__", ".egg-info", ".whl")
        return [name for name in names if name.startswith(at_top) or name.endswith(made) or Path(parent, name) == BUILD]

    return shutil.copytree(ROOT, folder, symlinks=True, ignore=left_out)


def without_compiling(folder: Path) -> dict:
    """Variables under which make finds this build's release up to date, and pip needs no network."""
    assert (BUILD / "release/lib" / LIBRARY).exists(), "run make release first"
    tomorrow = time.time() + 86400  # later than any clone
    for file in shutil.copytree(BUILD / "release", folder / "build/release").glob("*/*"):
        os.utime(file, (tomorrow, tomorrow))
    (folder / "backend").mkdir()
    for part in (*SITE_PACKAGES.glob("setuptools*"), SITE_PACKAGES / "_distutils_hack"):
        (folder / "backend" / part.name).symlink_to(part)
    return {"BUILD": folder / "build", "NVCC": "", "CCACHE": "false", "PYTHONPATH": folder / "backend"}


def pip(python, verb, *words) -> list:
    offline = [] if verb == "uninstall" else ["--no-index", "--no-build-isolation"]
    return [sys.executable, "-m", "pip", "--python", python, "--no-cache-dir", verb, *offline, *words]


def empty_venv(folder: Path) -> Path:
    """Returns its Python."""
    output([sys.executable, "-m", "venv", "--without-pip", folder])
    return folder / "bin/python"


@dataclass
class Installation:
    bin: Path
    package: Path
    python: Path

    @classmethod
    def by_pip(cls, folder: Path, source, variables=None) -> "Installation":
        python = empty_venv(folder)
        output(pip(python, "install", source), variables)
        return cls.in_venv(folder)

    @classmethod
    def in_venv(cls, folder: Path) -> "Installation":
        return cls(folder / "bin", next(folder.glob("lib/*/site-packages")) / "sennit", folder / "bin/python")

    def binaries(self) -> list[Path]:
        return [*self.package.glob("bin/*"), *self.package.glob("lib/*.so")]

    def run(self, *command, variables=None) -> str:
        """Under `sennit run`."""
        return output([self.bin / "sennit", "run", "--", *command], variables)


def dynamic_entries(binary: Path, kind: str) -> list[str]:
    return re.findall(rf"\((?:{kind})\).*\[(.*)\]", output(["readelf", "--dynamic", binary], {"LC_ALL": "C"}))


def exports_of(library: Path) -> list[str]:
    return output(["nm", "--dynamic", "--defined-only", "--format=just-symbols", library]).split()


def versions_needed(binary: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """For each symbol that it takes from another library, a pair such as ("GLIBC", (2, 17))."""
    listed = output(["nm", "--dynamic", "--undefined-only", "--format=just-symbols", binary])
    found = re.findall(r"^(\w+)@(\w+)_([\d.]+)$", listed, re.MULTILINE)
    assert found or "@" not in listed, listed  # the libraries that only name the plugin need nothing
    return {name: (owner, tuple(map(int, version.split(".")))) for name, owner, version in found}


def assert_self_contained(installation: Installation) -> None:
    assert installation.binaries()
    for binary in installation.binaries():
        needed = {name for name in dynamic_entries(binary, "NEEDED") if not GLIBC.fullmatch(name)}
        assert needed <= {LIBRARY, "libgcc_s.so.1"}, binary
        assert set(dynamic_entries(binary, "RUNPATH|RPATH")) <= {"$ORIGIN", "$ORIGIN/../lib"}, binary
        foreign = [name for name in exports_of(binary) if name.startswith(("_Z", "__cxa", "__gxx"))]
        assert foreign == [], binary


def assert_right_results(table: str) -> None:
    assert re.search(r"^# Out of bounds values : 0 OK", table, re.MULTILINE), table
