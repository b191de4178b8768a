"""Makes the bundle of `make gpu-test` from a build. proof/bundle.py has its layout."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from proof.bundle import HWLOC, MANIFEST, NO_KERNELS, digest_of, identity_of, source_digests, sources_under

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
MIB = 1 << 20
# Every host has its own, and they fit only its loader.
C_LIBRARY = r"lib(c|m|dl|rt|pthread)\.so\.\d+"


def output_of(*command: str | Path, **variables: str) -> str:
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout


def copy_binary(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of("strip", "--strip-unneeded", "-o", target, file)


def copy_sources(source: Path, folder: Path) -> None:
    """Links to headers become files."""
    for file in sources_under(source):
        target = folder / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def system_libraries(folder: Path) -> set[Path]:
    """All that the binaries need from outside the bundle, directly or not."""
    listing = output_of("ldd", *folder.glob("bin/*"), *folder.glob("lib/*.so"), LD_PRELOAD=HWLOC)
    found = dict(re.findall(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE))
    if missing := [name for name in {*found, HWLOC} if found.get(name, "not found") == "not found"]:
        sys.exit(f"gpu-bundle: this machine lacks {', '.join(missing)}; run tools/install-deps build")
    paths = {Path(path) for name, path in found.items() if not re.fullmatch(C_LIBRARY, name)}
    return {path for path in paths if not path.resolve().is_relative_to(folder)}


def origin() -> str:
    try:
        commit = output_of("git", "-C", CHECKOUT, "describe", "--always", "--dirty").strip()
    except (OSError, subprocess.CalledProcessError):
        commit = "unknown"
    return f"commit {commit}, built for {platform.machine()} with {' '.join(platform.libc_ver())}"


def fill(folder: Path, programs: list[str], libraries: list[Path], kernels: Path | None) -> None:
    for program in programs:
        name, _, file = program.rpartition("=")
        copy_binary(Path(file), folder / "bin" / (name or Path(file).name))
    for library in sorted(libraries, key=Path.is_symlink):
        if library.is_symlink():
            (folder / "lib" / library.name).symlink_to(library.resolve().name)
        else:
            copy_binary(library, folder / "lib" / library.name)
    for library in system_libraries(folder):
        copy_binary(library, folder / "spare" / library.name / library.name)
    copy_sources(CHECKOUT / "python/sennit", folder / "python/sennit")
    (folder / "lib/sennit-python").symlink_to("../python/sennit")
    copy_sources(HERE, folder)
    (folder / Path(__file__).name).unlink()

    files = sorted(file for file in folder.rglob("*") if file.is_symlink() or file.is_file())
    identities = {str(file.relative_to(folder)): identity_of(file) for file in files}
    manifest = {
        "origin": origin() + ("" if kernels else ", without CUDA kernels"),
        "kernels": digest_of(kernels) if kernels else NO_KERNELS,
        "sources": source_digests(CHECKOUT),
        "files": identities,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--programs", nargs="+", required=True, metavar="[NAME=]FILE")
    parser.add_argument("--libraries", type=Path, nargs="+", required=True)
    parser.add_argument("--kernels", type=Path, help="the fatbin that they embed, if any")
    parser.add_argument("--limit", type=float, required=True, help="the most MiB")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if folder.exists() and not (folder / "proof").is_dir():
        sys.exit(f"gpu-bundle: {folder} is not a bundle; move it away")

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        new = Path(scratch).resolve() / "new"
        try:
            fill(new, options.programs, options.libraries, options.kernels)
        except subprocess.CalledProcessError as error:
            sys.exit(f"gpu-bundle: {error.cmd[0]} failed: {error.stderr.strip()}")
        size = sum(file.lstat().st_size for file in new.rglob("*")) / MIB
        if size > options.limit:
            sys.exit(f"gpu-bundle: it would take {size:.1f} MiB, and the limit is {options.limit:g}")
        if folder.exists():
            folder.rename(Path(scratch) / "old")
        new.rename(folder)
    print(f"  PACK {options.folder} ({size:.1f} MiB)")


if __name__ == "__main__":
    main()
