"""The wheel of `make wheel`, on glibc 2.28 itself and beside conda's libraries."""

import platform
import shutil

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
    assert_self_contained,
    complaint,
    dynamic_entries,
    execute,
    output,
    versions_needed,
)

CONDA = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
TOOLCHAIN = BUILD / "manylinux/toolchain"
pytestmark = [
    pytest.mark.skipif(not FULL, reason="the wheel for glibc 2.28 is built only in make test-full"),
    pytest.mark.skipif(not CONDA, reason="the wheel for glibc 2.28 needs micromamba, mamba or conda"),
    pytest.mark.timeout(2100),
]

# The error is thrown and caught within the library, while the process has another C++ library in its global scope.
BAD_SETTING = """
import ctypes, os, sys
ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6", ctypes.RTLD_GLOBAL)
from sennit import _settings
os.environ["SENNIT_PLAN"] = "best"
_settings.read()
"""


@pytest.fixture(scope="module")
def manylinux_wheel():
    built = BUILD / f"dist/sennit-{VERSION}-py3-none-manylinux_2_28_{platform.machine()}.whl"
    built.unlink(missing_ok=True)
    build = BUILD.relative_to(ROOT) if BUILD.is_relative_to(ROOT) else BUILD  # as the dependency files name it
    output(["make", "wheel", f"BUILD={build}"], cwd=ROOT, timeout=2000)
    return built


@pytest.fixture(scope="module")
def installed(manylinux_wheel, tmp_path_factory):
    return Installation.by_pip(tmp_path_factory.mktemp("venv"), manylinux_wheel)


@pytest.fixture(scope="module")
def on_old_glibc(manylinux_wheel, tmp_path_factory):
    """Starts a command in a root with glibc 2.28, libgcc_s and the unpacked wheel: no libstdc++, hwloc or Python."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if execute([*unshare, "true"]).returncode != 0:
        pytest.skip("this user cannot make namespaces")
    root = tmp_path_factory.mktemp("root")
    (target,) = TOOLCHAIN.glob("*-conda-linux-gnu")
    shutil.copytree(target / "sysroot/lib64", root / "lib64", symlinks=True)
    assert (root / "lib64/libc-2.28.so").is_file()
    (root / "lib").symlink_to("lib64")
    shutil.copy(target / "lib/libgcc_s.so.1", root / "lib64")
    output(["unzip", manylinux_wheel, "sennit/*", "-d", root])
    shutil.copytree(BUILD / "release", root / "for-this-glibc")
    enter = 'for name in dev proc sys; do mkdir -p "$0/$name" && mount --rbind /$name "$0/$name" || exit; done; '
    return [*unshare, "sh", "-c", enter + 'PATH=$PATH:/usr/sbin exec chroot "$0" "$@"', root]


def test_it_needs_no_cxx_library_and_shows_none(installed):
    assert_self_contained(installed)


def test_it_asks_for_nothing_newer_than_rhel_8_has(installed):
    newest = {"GLIBC": (2, 28), "GCC": (7, 0, 0)}
    for binary in installed.binaries():
        too_new = [name for name, (owner, version) in versions_needed(binary).items() if version > newest[owner]]
        assert too_new == [], binary


def test_it_keeps_nccls_contract(installed, tmp_path):
    """The suite loads what is in ../lib."""
    (tmp_path / "tests").mkdir()
    (tmp_path / "lib").symlink_to(installed.package / "lib")
    suite = shutil.copy(BUILD / "tests/contract_test", tmp_path / "tests")
    sampled = dict.fromkeys(["TEST_FULL", "NCCL_IB_DISABLE", "NCCL_SOCKET_IFNAME"])
    assert "[  PASSED  ]" in output([suite], sampled, timeout=900)


@pytest.mark.parametrize("via", ["engine", "ring", "collnet"])
@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_it_runs_on_glibc_2_28(on_old_glibc, via, transport):
    job = ["/sennit/bin/sennit", "run", "--", "/sennit/bin/all_reduce_perf", *SMALL_RUN, "-e", "4M", "--via", via]
    assert_right_results(output([*on_old_glibc, *job], {"SENNIT_TRANSPORT": transport}))


def test_it_does_without_hwloc(on_old_glibc):
    assert "Without hwloc" in output([*on_old_glibc, "/sennit/bin/sennit", "topo"])


def test_that_root_refuses_a_build_for_this_systems_glibc(on_old_glibc):
    if tuple(map(int, platform.libc_ver()[1].split("."))) < (2, 34):
        pytest.skip("this system's programs may start on glibc 2.28")
    assert "version `GLIBC_2.34' not found" in complaint([*on_old_glibc, "/for-this-glibc/bin/sennit", "topo"])


@pytest.mark.parametrize("oldest", [True, False], ids=["old", "new"])
def test_it_runs_beside_condas_libraries(manylinux_wheel, tmp_path, oldest):
    libraries = ["libstdcxx-ng=9"] if oldest else ["libstdcxx", "libhwloc", "rdma-core"]
    create = [
        CONDA,
        "create",
        "--yes",
        "--prefix",
        tmp_path / "conda",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]
    output([*create, "python=3.11" if oldest else "python", "pip", *libraries])
    output([tmp_path / "conda/bin/python", "-m", "pip", "install", "--no-index", manylinux_wheel])
    installed = Installation.in_venv(tmp_path / "conda")
    condas = {"LD_LIBRARY_PATH": tmp_path / "conda/lib", "LD_PRELOAD": "libstdc++.so.6"}

    job = [installed.bin / "all_reduce_perf", *SMALL_RUN, "--via", "collnet"]
    assert_right_results(installed.run(*job, variables=condas))
    assert "ValueError: SENNIT_PLAN='best' is not valid" in complaint([installed.python, "-c", BAD_SETTING])
    if oldest:  # or the test would show nothing
        plain = BUILD / "lib" / LIBRARY
        assert "libstdc++.so.6" in dynamic_entries(plain, "NEEDED")
        assert "GLIBCXX_" in complaint([installed.python, "-c", f"import ctypes; ctypes.CDLL('{plain}')"], condas)
    else:
        assert "Without hwloc" not in output([installed.bin / "sennit", "topo"], condas)
