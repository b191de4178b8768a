"""Has make build the library and the programs, and puts them into the package. pyproject.toml says the rest."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

# Each with the Debian package that has it.
HEADERS = {
    "CLI/CLI.hpp": "libcli11-dev",
    "fmt/core.h": "libfmt-dev",
    "hwloc.h": "libhwloc-dev",
    "infiniband/verbs.h": "libibverbs-dev",
    "nlohmann/json.hpp": "nlohmann-json3-dev",
}


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "g++")


def preprocess(source: str) -> str:
    command = [*compiler(), *shlex.split(os.environ.get("CXXFLAGS", "")), "-E", "-P", "-x", "c++", "-"]
    done = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"sennit cannot be built: `{shlex.join(command)}` failed. Check CXX and CXXFLAGS")
    return done.stdout


def require_build_tools() -> None:
    missing = {name: package for name, package in [("make", "make"), (compiler()[0], "g++")] if not shutil.which(name)}
    if not missing:
        absent = preprocess("".join(f'#if !__has_include(<{name}>)\n"{name}"\n#endif\n' for name in HEADERS))
        missing = {name: package for name, package in HEADERS.items() if name in absent}
    if missing:
        packages = {*missing.values(), *HEADERS.values()}
        sys.exit(
            f"sennit cannot be built without {', '.join(missing)}. "
            f"On Debian or Ubuntu, run: apt-get install {' '.join(sorted(packages))}"
        )


class BuildWithMake(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # the package then uses the checkout's build
            return
        require_build_tools()
        build = os.environ.get("BUILD") or "build"
        # A newer compiler's new warning must not stop an installation.
        variables = {"WARNINGS": ""} | dict(os.environ)
        if subprocess.run(["make", "release", f"BUILD={build}", "NAME_SUFFIX="], env=variables).returncode != 0:
            sys.exit("sennit could not be built: `make release` failed. docs/install.md says what it needs")
        shutil.copytree(Path(build, "release"), Path(self.build_lib, "sennit"), dirs_exist_ok=True)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The tag names the compiler's glibc. So pip refuses an older system, where NCCL would drop the plugin."""
        platform = super().get_tag()[2]
        if shutil.which(compiler()[0]):
            version = re.search(
                r"glibc (\d+) (\d+)", preprocess("#include <features.h>\nglibc __GLIBC__ __GLIBC_MINOR__")
            )
            if version:
                platform = re.sub("^linux", f"manylinux_{version[1]}_{version[2]}", platform)
        return "py3", "none", platform


class WithBinaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


# setuptools would work in build/, which is make's, and pack what earlier builds left there.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        distclass=WithBinaries,
        cmdclass={"build_py": BuildWithMake, "bdist_wheel": WheelForAnyPython},
        options={"build": {"build_base": scratch}},
    )
