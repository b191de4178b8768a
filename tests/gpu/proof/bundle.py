"""A bundle: one folder with all that the test needs of sennit, which may be copied to another machine.

bin/, lib/, python/   as in a build
spare/NAME/NAME       a library of the system that built it, used only where the host's is missing or too old
run.py, proof/, ...   the test itself
manifest.json         what it was built from, and what it holds
"""

import hashlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from proof.machine import CannotRunError
from proof.processes import Variables

MANIFEST = "manifest.json"
# In the manifest, in place of the fatbin's digest.
NO_KERNELS = "none"
# What a bundle is made from, within a checkout.
SOURCES = (
    "Makefile base bench cli collectives include kernels mk net perf plugin python/sennit "
    "tests/cuda_kernels tests/gpu tests/kernels tools/compile-cuda"
)
SOURCE_SUFFIXES = {".c", ".cc", ".cu", ".cuh", ".h", ".inc", ".map", ".mk", ".py", ".S"}
# sennit opens it at run time, so no list of needed libraries names it.
HWLOC = "libhwloc.so.15"


def sources_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for file in sorted(path.rglob("*")):
        if file.suffix in SOURCE_SUFFIXES and not file.name.startswith(("test_", ".")):
            yield file


def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def source_digests(checkout: Path) -> dict[str, str]:
    """By content, since copying a checkout gives every file a new time."""
    files = (file for name in SOURCES.split() for file in sources_under(checkout / name))
    return {str(file.relative_to(checkout)): digest_of(file) for file in files}


def current_kernels(checkout: Path, build: Path) -> Path | None:
    """The fatbin that a build would embed, if it exists. mk/cuda.mk keeps its name."""
    note = build / "obj/kernels/cuda/image.name"
    image = checkout / (note.read_text().strip() if note.exists() else "")
    return image if image.is_file() else None


def identity_of(file: Path) -> str:
    """A link that became a copy would give a process two engines."""
    if file.is_symlink():
        return f"link to {os.readlink(file)}"
    if not file.is_file():
        return "absent"
    runs = file.parent.name == "bin" and os.access(file, os.X_OK)
    return digest_of(file) + (", executable" if runs else "")


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.library = folder / "lib/libnccl-net-sennit.so"
        try:
            manifest = json.loads((folder / MANIFEST).read_text())
            self.origin: str = manifest["origin"]
            self._kernels: str = manifest["kernels"]
            self._sources: dict[str, str] = manifest["sources"]
            self._files: dict[str, str] = manifest["files"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise CannotRunError(f"there is no bundle in {folder}") from error
        if damaged := [name for name, identity in self._files.items() if identity_of(folder / name) != identity]:
            raise CannotRunError(
                f"the bundle in {folder} is damaged, in {some(damaged)}; copy it with its links and modes, as tar does"
            )

    def require_made_from(self, checkout: Path, build: Path) -> None:
        stale = f"the bundle in {self.folder} is stale"
        if changed := sorted({name for name, _ in source_digests(checkout).items() ^ self._sources.items()}):
            raise CannotRunError(f"{stale}: the checkout differs in {some(changed)}")
        if self._kernels == NO_KERNELS:
            raise CannotRunError(f"{stale}: it has no CUDA kernels")
        if (image := current_kernels(checkout, build)) and digest_of(image) != self._kernels:
            raise CannotRunError(f"{stale}: its CUDA kernels are not those of {image}")

    def spares_needed(self, environment: Variables) -> list[Path]:
        """The folders to put on the loader's path. A spare C++ library would be too old for the host's own programs."""
        unused = {folder.name: folder for folder in self.folder.glob("spare/*")}
        needed: list[Path] = []
        while complaints := self._loader_complaints(with_libraries(environment, needed)):
            lacking = [name for name in unused if any(name in line.partition("(required")[0] for line in complaints)]
            if not lacking:
                raise CannotRunError(f"the bundle does not load here ({complaints[0]}); build it on an older system")
            needed += [unused.pop(name) for name in lacking]
        return needed

    def _loader_complaints(self, environment: Variables) -> list[str]:
        """With LD_TRACE_LOADED_OBJECTS the loader finds the libraries and checks their versions, and runs nothing."""
        preloaded = f"./{self.library.name} ./libsennit-perf.so {HWLOC}"
        lines: list[str] = []
        for program in sorted(self.folder.glob("bin/*")):
            try:
                done = subprocess.run(
                    [program],
                    cwd=self.library.parent,
                    env=environment | {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preloaded, "LC_ALL": "C"},
                    capture_output=True,
                    errors="replace",
                    timeout=30,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise CannotRunError(f"the bundle does not run here ({error}); it is {self.origin}") from error
            lines += (done.stdout + done.stderr).splitlines()
        return [line.strip() for line in lines if re.search("not found|cannot be preloaded|error while loading", line)]


def with_libraries(environment: Variables, first: list[Path]) -> Variables:
    folders = [*map(str, first), environment.get("LD_LIBRARY_PATH", "")]
    return environment | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
