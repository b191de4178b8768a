"""Each way of installing gives the same working parts. The checkout is gone before any of them runs."""

import re
import shutil

import pytest
from installing import (
    BUILD,
    FULL,
    LIBRARY,
    ROOT,
    SITE_PACKAGES,
    SMALL_RUN,
    Installation,
    assert_right_results,
    assert_self_contained,
    complaint,
    copy_checkout,
    empty_venv,
    execute,
    exports_of,
    output,
    versions_needed,
)

WAYS = ["wheel", "folder", "git", "make"]
PERF_PROGRAMS = sorted(program.name for program in (BUILD / "release/bin").glob("*_perf"))
ONLY_FULL = pytest.mark.skipif(not FULL, reason="PyTorch runs on the other installations only in make test-full")

# What only got a new version when it moved or was revised, and what headers and libstdc++ use where they find it.
IN_OLD_GLIBC_TOO = re.compile(
    r"_*(pthread_|sem_|shm_|timer_|dl|isoc23_|libc_)\w+|[fl]?stat(at)?(64)?|(exp|log|pow|hypot|fmod)\w*|arc4random"
)

ONE_ENGINE = """
import ctypes
names = ["libnccl-tuner-sennit.so", "libnccl-env-sennit.so", "libnccl-profiler-sennit.so", "libsennit.so"]
tables = [ctypes.CDLL(name).ncclTunerPlugin_v4 for name in [*names, "libnccl-net-sennit.so"]]
print(len({ctypes.cast(table, ctypes.c_void_p).value for table in tables}))
"""

TRAINING = """
import torch, torch.distributed as dist
dist.init_process_group("sennit", store=dist.HashStore(), rank=0, world_size=1)
gathered = torch.zeros(3)
dist.all_gather([gathered], torch.arange(3.0))
dist.destroy_process_group()
from sennit import _native
print(gathered.tolist(), *(_native.load(name).__file__ for name in _native.names()), sep="\\n")
"""


def commit(checkout):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    shutil.copy(ROOT / ".gitignore", checkout)
    for words in (["init"], ["add", "."], ["commit", "--message", "all"]):
        output([*git, *words], cwd=checkout)


@pytest.fixture(scope="module")
def install(tmp_path_factory, prebuilt, wheel):
    made = {}

    def make(way):
        folder = tmp_path_factory.mktemp(way)
        place = folder / "a place"
        if way == "wheel":
            return Installation.by_pip(place, wheel)
        checkout = copy_checkout(folder / "checkout")
        if way == "make":
            output(["make", "install", f"PREFIX={place}"], prebuilt, cwd=checkout)
            installation = Installation(place / "bin", place / "lib/sennit", empty_venv(folder / "venv"))
        elif way == "git":
            commit(checkout)
            installation = Installation.by_pip(place, f"git+{checkout.as_uri()}", prebuilt)
        else:
            installation = Installation.by_pip(place, checkout, prebuilt)
        shutil.rmtree(checkout)
        return installation

    return lambda way: made.get(way) or made.setdefault(way, make(way))


@pytest.fixture(params=WAYS)
def installed(request, install):
    return install(request.param)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if not path.name.startswith(".")}


def test_it_holds_the_package_and_the_release_and_no_link(installed):
    wanted, found = files_in(ROOT / "python/sennit") | files_in(BUILD / "release"), files_in(installed.package)
    assert sorted({name for name, _ in wanted.items() ^ found.items()}) == []
    assert [path for path in installed.package.rglob("*") if path.is_symlink()] == []


def test_the_release_has_every_part_of_the_build(install):
    package = install("wheel").package
    for pattern in ("bin/sennit", "bin/*_perf", "lib/*.so"):
        assert {path.name for path in package.glob(pattern)} == {path.name for path in BUILD.glob(pattern)} != set()
    assert exports_of(package / "lib" / LIBRARY) == exports_of(BUILD / "lib" / LIBRARY)
    assert "NODELETE" in output(["readelf", "--dynamic", package / "lib" / LIBRARY])


def test_it_needs_no_cxx_library_and_shows_none(install):
    assert_self_contained(install("wheel"))


def test_it_calls_nothing_that_glibc_2_28_lacks(install):
    """So `make wheel`, which only make test-full runs, can link."""
    for binary in install("wheel").binaries():
        recent = [name for name, (owner, at) in versions_needed(binary).items() if owner == "GLIBC" and at > (2, 28)]
        assert [name for name in recent if not IN_OLD_GLIBC_TOO.fullmatch(name)] == [], binary


@pytest.mark.parametrize("way", WAYS if FULL else ["wheel", "make"])
def test_every_perf_program_runs(install, way):
    assert len(PERF_PROGRAMS) >= 11
    for name in PERF_PROGRAMS:
        table = output([install(way).bin / name, *SMALL_RUN, "--via", "engine"])
        assert f"starting: {name}" in table
        assert_right_results(table)


def test_sennit_run_gives_nccl_the_installed_library_and_insists_on_it(installed):
    said = installed.run("sh", "-c", 'echo "$NCCL_NET $NCCL_NET_PLUGIN $LD_LIBRARY_PATH"')
    assert said == f"sennit sennit {installed.package}/lib\n"
    table = installed.run(installed.bin / "all_reduce_perf", *SMALL_RUN, "--via", "collnet")
    assert re.search(rf"CollNet 'sennit' v\d+ of {re.escape(str(installed.package))}/", table)
    assert_right_results(table)


def test_the_doctor_finds_no_error(installed):
    findings = output([installed.bin / "sennit", "doctor"])
    assert re.search("^ok +CollNet", findings, re.MULTILINE), findings


def test_every_name_of_the_library_opens_one_engine(installed):
    assert installed.run(installed.python, "-c", ONE_ENGINE) == "1\n"


def test_python_loads_the_installed_library_without_pytorch(installed):
    script = "from sennit import _library, _settings; print(_settings.read().plan, _library.path())"
    wanted = f"auto {installed.package}/lib/{LIBRARY}\n"
    assert installed.run(installed.python, "-c", script) == wanted
    path = {} if installed.python.parent == installed.bin else {"PYTHONPATH": installed.package.parent}
    assert output([installed.python, "-c", script], path) == wanted
    assert "run `pip install torch`" in complaint([installed.python, "-m", "sennit._native"], path)


@pytest.mark.timeout(800)
@pytest.mark.parametrize("way", ["wheel", pytest.param("make", marks=ONLY_FULL)])
def test_pytorch_compiles_the_extensions_and_uses_the_backend(install, way):
    """ccache has them from `make venv`, as long as PyTorch keeps its path."""
    if not (SITE_PACKAGES / "torch").is_dir():
        pytest.skip("PyTorch is absent; run make venv")
    installed = install(way)
    script = f"import sys; sys.path.append({str(SITE_PACKAGES)!r})\n{TRAINING}"
    under = [installed.bin / "sennit", "run", "--"] if way == "make" else []
    gathered, *extensions = output([*under, installed.python, "-c", script], timeout=750).splitlines()
    assert gathered == "[0.0, 1.0, 2.0]"
    assert len(extensions) >= 2
    assert all(file.startswith(f"{installed.package.parent}/sennit-extensions/") for file in extensions)


def test_a_job_starts_from_pips_command_as_from_the_program(install):
    """Python, which stands between, changes both the locale and the ignored signals."""
    installed = install("wheel")
    # Each run has a random name.
    job = ["run", "--", "sh", "-c", "env -u _SENNIT_RUN | sort; grep SigIgn /proc/self/status; exit 7"]
    variables = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None, "ODD": "a=b\nc"}
    by_pip, direct = (
        execute([path / "sennit", *job], variables) for path in (installed.bin, installed.package / "bin")
    )
    assert (by_pip.returncode, by_pip.stdout) == (7, direct.stdout)


def test_a_link_to_pips_command_may_have_any_name(install, tmp_path):
    (tmp_path / "other").symlink_to(install("wheel").bin / "sennit")
    assert "NCCL_NET=sennit" in output([tmp_path / "other", "run", "--dry-run"])
