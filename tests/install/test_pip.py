"""What is particular to pip: tags, archives, removal, and machines that cannot build."""

import platform
import shutil
import sys
import tarfile

import pytest
from installing import (
    BUILD,
    FULL,
    LIBRARY,
    ROOT,
    SMALL_RUN,
    VERSION,
    Installation,
    assert_right_results,
    complaint,
    empty_venv,
    execute,
    output,
    pip,
)


def source_archive(checkout, folder):
    script = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    output([sys.executable, "-c", script, folder], cwd=checkout)
    shutil.rmtree(checkout)
    return folder / f"sennit-{VERSION}.tar.gz"


def test_the_wheel_is_for_any_python_and_for_no_glibc_older_than_its_own(wheel):
    glibc = platform.libc_ver()[1].replace(".", "_")
    assert wheel.name == f"sennit-{VERSION}-py3-none-manylinux_{glibc}_{platform.machine()}.whl"


def test_pytorch_comes_only_on_request(wheel, tmp_path):
    python = empty_venv(tmp_path)
    assert "torch>=2.11" in complaint(pip(python, "install", f"{wheel}[torch]"))


def test_a_lost_part_is_named_and_removal_leaves_nothing_to_import(wheel, tmp_path):
    installed = Installation.by_pip(tmp_path, wheel)
    (installed.package / "lib" / LIBRARY).unlink()
    (installed.package / "bin/gather_perf").unlink()
    for command in ([installed.bin / "sennit", "run", "--", "true"], [installed.bin / "gather_perf"]):
        done = execute(command)
        assert (
            done.returncode == 125 and "install sennit again" in done.stderr and str(installed.package) in done.stderr
        )

    output(pip(installed.python, "uninstall", "--yes", "sennit"))
    assert not installed.package.exists() and not (installed.bin / "sennit").exists()


def test_an_editable_installation_builds_nothing_and_uses_the_checkouts_build(checkout, prebuilt, tmp_path):
    python = empty_venv(tmp_path / "venv")
    output(pip(python, "install", "--editable", checkout), prebuilt | {"CXX": "no-compiler"})
    command = [python.with_name("sennit"), "run", "--dry-run"]
    assert f"is missing; run make in {checkout}" in complaint(command)
    (checkout / "build").symlink_to(BUILD)
    assert f"LD_LIBRARY_PATH={BUILD}/lib\n" in output(command)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"CXX": "no-compiler"}, "without no-compiler. On Debian or Ubuntu, run: apt-get install g++ "),
        ({"CXXFLAGS": "--sysroot=/nowhere"}, "nlohmann/json.hpp. On Debian or Ubuntu, run: apt-get install libcli11"),
        ({"CXXFLAGS": "--no-such-flag"}, "failed. Check CXX and CXXFLAGS"),
        ({"BUILD": "unbuilt"}, "`make release` failed"),
    ],
)
def test_a_machine_that_cannot_build_is_told_why(checkout, prebuilt, variables, cause):
    assert cause in complaint(pip(sys.executable, "wheel", "."), prebuilt | variables, cwd=checkout)
    assert list(checkout.glob("*.whl")) == []


def test_the_source_archive_has_every_file_that_the_build_read(checkout, tmp_path):
    with tarfile.open(source_archive(checkout, tmp_path)) as archive:
        held = {member.name.partition("/")[2] for member in archive if member.isfile()}
    layers = ["base", "kernels", "net", "collectives", "plugin", "perf", "cli"]
    read = {word for layer in layers for file in BUILD.glob(f"obj/{layer}/**/*.d") for word in file.read_text().split()}
    sources = {word for word in read if not word.startswith("/") and (ROOT / word).is_file()}
    assert "include/sennit.h" in sources
    assert sources | {"Makefile", "mk/exports.map", "python/sennit/_native/backend/sennit.h"} <= held


@pytest.mark.skipif(not FULL, reason="pip builds from nothing only in make test-full")
@pytest.mark.timeout(1900)
def test_pip_builds_the_source_archive_from_nothing(checkout, tmp_path):
    """With pip's own build environment, which needs the network. The project's warnings let ccache serve."""
    python = empty_venv(tmp_path / "venv")
    warnings = output(["make", "--eval", "warnings: ; @echo $(WARNINGS)", "warnings", "NVCC="], cwd=checkout).strip()
    command = [sys.executable, "-m", "pip", "--python", python, "--no-cache-dir", "install"]
    variables = {"NVCC": "", "CCACHE_NOHASHDIR": "1", "WARNINGS": warnings}
    output([*command, source_archive(checkout, tmp_path)], variables, timeout=1800)
    installed = Installation.in_venv(tmp_path / "venv")
    assert_right_results(installed.run(installed.bin / "all_reduce_perf", *SMALL_RUN, "--via", "ring"))
