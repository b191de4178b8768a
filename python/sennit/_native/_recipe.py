"""How one extension is compiled for the running Python and PyTorch."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from sennit import _library

_OLDEST_TORCH = (2, 11)
_FLAGS = ["-std=c++20", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden", "-DNDEBUG"]
_TORCH_LIBRARIES = ["-lc10", "-ltorch_cpu", "-ltorch_python"]
_SHOWN_LINES = 30  # of the compiler's complaints


class Recipe:
    def __init__(self, folder: Path) -> None:
        try:
            import torch
        except ModuleNotFoundError as error:
            raise ImportError(f"sennit's extensions need PyTorch ({error}); run `pip install torch`") from error

        self._folder = folder
        self._torch = Path(torch.__file__).parent
        self._flags = [*_FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
        self.module_name = f"sennit_{folder.name}"
        self.description = f"sennit's {folder.name} extension for PyTorch {torch.__version__}"
        self.rebuild_command = f"{shlex.quote(sys.executable)} -m sennit._native"
        if not any(folder.glob("*.cc")):
            raise ImportError(f"{folder} holds no sources; install sennit again")
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_TORCH:
            oldest = ".".join(map(str, _OLDEST_TORCH))
            raise ImportError(f"sennit needs PyTorch {oldest} or later, and this is {torch.__version__}; upgrade it")

        # Two builds from one commit may differ in their options, which the size of their main library gives away.
        main_library = self._torch / "lib" / "libtorch_cpu.so"
        build = [torch.__version__, torch.version.git_version, main_library.exists() and main_library.stat().st_size]
        digest = hashlib.sha256(repr([*map(str, build), self._flags]).encode())
        for source in sorted([*folder.glob("*.cc"), *folder.glob("*.h")]):
            digest.update(source.name.encode() + hashlib.sha256(source.read_bytes()).digest())
        self.file_name = f"{self.module_name}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"

    def compile_flags(self) -> list[str]:
        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").is_file():
            raise self._cannot(f"Python's headers are not in {headers}", "Install them (on Debian, python3-dev)")
        include = self._torch / "include"
        folders = [include, include / "torch/csrc/api/include", headers]
        return [
            *self._flags,
            f"-DTORCH_EXTENSION_NAME={self.module_name}",
            *(argument for folder in folders for argument in ("-isystem", str(folder))),
        ]

    def build(self, target: Path) -> None:
        """`target` appears whole or not at all."""
        compiler = self._compiler()
        cache = ["ccache"] if shutil.which("ccache") and "ccache" not in compiler[0] else []
        # PyTorch's headers take most of the time, so all sources are one translation unit.
        *others, last = sorted(source.name for source in self._folder.glob("*.cc"))
        sources = [*(argument for name in others for argument in ("-include", name)), last]
        libraries = [f"-L{self._torch / 'lib'}", *_TORCH_LIBRARIES, "-Wl,--as-needed", str(_library.path().resolve())]
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            code, module = os.path.abspath(f"{scratch}/all.o"), os.path.abspath(f"{scratch}/all.so")
            self._run([*cache, *compiler, *self.compile_flags(), "-c", *sources, "-o", code], scratch)
            self._run([*compiler, "-shared", "-pthread", code, *libraries, "-o", module], scratch)
            os.replace(module, target)

    def _compiler(self) -> list[str]:
        chosen = shlex.split(os.environ.get("CXX", ""))
        for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
            if shutil.which(command[0]):
                return command
        missing = f"CXX names {chosen[0]!r}, which is no program" if chosen else "there is no C++ compiler"
        raise self._cannot(missing, "Install one (on Debian, g++) or name it in CXX")

    def _run(self, command: list[str], scratch: str) -> None:
        environment = dict(os.environ)
        # ccache fails outright without a home to write to.
        if "CCACHE_DIR" not in environment and not os.access(os.path.expanduser("~"), os.W_OK):
            environment["CCACHE_DIR"] = os.path.abspath(scratch)
        done = subprocess.run(
            command, cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if done.returncode != 0:
            said = "\n".join(done.stderr.splitlines()[:_SHOWN_LINES])
            raise self._cannot(
                f"`{shlex.join(command)}` ended with status {done.returncode}:\n{said}\n",
                "Name a C++20 compiler in CXX or, if this PyTorch is newer than sennit, upgrade sennit",
            )

    def _cannot(self, cause: str, cure: str) -> ImportError:
        stop = "" if cause.endswith("\n") else ". "
        return ImportError(f"cannot compile {self.description}: {cause}{stop}{cure}, then run `{self.rebuild_command}`")
