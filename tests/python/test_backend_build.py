"""How extensions are built and kept, shown with a small one that needs none of PyTorch's headers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import ranks
import torch

from sennit import _library, _native

SOURCE = """
#include <Python.h>
#define JOINED(a, b) a##b
#define ENTRY(name) JOINED(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sennit_small", %s};
extern "C" [[gnu::visibility("default")]] PyObject* ENTRY(TORCH_EXTENSION_NAME)() {
  return PyModule_Create(&definition);
}
"""


class Site:
    """An installation of its own, whose compiler counts its runs."""

    def __init__(self, folder):
        self.folder = folder
        self.library = folder / "lib" / _library.path().name
        self.library.parent.mkdir()
        self.library.symlink_to(_library.path())
        (folder / "small").mkdir()
        self.write('"first"')
        compiler = folder / "counting-c++"
        compiler.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) echo >> "{folder}/links";; esac\nexec c++ "$@"\n')
        compiler.chmod(0o755)
        self.variables = {"CXX": str(compiler), "XDG_CACHE_HOME": str(folder / "cache"), "CCACHE_DISABLE": "1"}

    def write(self, docstring, before=""):
        (self.folder / "small" / "module.cc").write_text(before + SOURCE % docstring)

    def builds(self):
        return len((self.folder / "links").read_text())

    def load(self, size=1, version=None, **variables):
        return ranks.run(load, size, self.folder, self.library, version, env=self.variables | variables)


def load(rank, size, folder, library, version):
    _library.load()
    _native._HERE, _library.path = folder, lambda: library
    torch.__version__ = version or torch.__version__
    try:
        module = _native.load("small")
    except ImportError as error:
        return str(error)
    return module.__doc__, Path(module.__file__).parent.relative_to(folder).as_posix()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_it_is_built_once_and_again_after_any_change(site):
    assert site.load(3) == site.load() * 3 == [("first", "lib/extensions")] * 3
    assert site.builds() == 1
    assert site.load(version="2.99.0") == [("first", "lib/extensions")]
    assert site.builds() == 2
    site.write('"second"')
    assert site.load() == [("second", "lib/extensions")]


def test_the_users_cache_serves_where_the_installation_cannot_be_written(site):
    (site.folder / "lib" / "extensions").touch()
    assert site.load() == site.load() == [("first", "cache/sennit")]
    assert site.builds() == 1
    shutil.rmtree(site.folder / "cache")
    assert "set XDG_CACHE_HOME" in site.load(XDG_CACHE_HOME=os.devnull)[0]


def test_every_failure_names_its_cure(site):
    assert "needs PyTorch 2.11 or later" in site.load(version="2.10.1")[0]
    (error,) = site.load(CXX="no-such-compiler")
    assert "'no-such-compiler', which is no program" in error and "-m sennit._native" in error

    site.write("no_such_name")
    (error,) = site.load()
    assert "no_such_name" in error and "upgrade sennit" in error
    assert [file.suffix for file in (site.folder / "lib" / "extensions").iterdir()] == [".lock"]

    site.write("gone()", before="const char* gone();")
    (error,) = site.load()
    assert "Delete " in error and "-m sennit._native" in error and "undefined symbol" not in error


def test_a_cxx_library_older_than_the_compilers_is_named(site):
    """As under conda, whose Python brings its own."""
    newer = site.folder / "newer.so"
    (site.folder / "versions").write_text("GLIBCXX_99 { global: *; };")
    link = [
        "c++",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libstdc++.so.6,--version-script=versions",
        "-xc++",
        "-",
        "-o",
        newer,
    ]
    subprocess.run(link, input='const char* novelty() { return ""; }', text=True, cwd=site.folder, check=True)
    site.write("novelty()", before="const char* novelty();")
    (error,) = site.load(CXX=f"c++ -Wl,--no-as-needed,{newer}")
    assert "GLIBCXX_99" in error and "conda install" in error and "Delete " not in error
