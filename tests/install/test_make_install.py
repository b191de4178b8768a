"""What is particular to `make install`: staging, upgrades, and building C programs against the result."""

import shlex
import shutil

import pytest
from installing import LIBRARY, ROOT, VERSION, complaint, copy_checkout, execute, output

EXAMPLE = ROOT / "examples/all_reduce.c"
EXAMPLE_SAYS = "rank 0 of 1: 32 samples, gradient from 0 to 0\n"
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(sennit ${WANTED} REQUIRED)
add_executable(user "${EXAMPLE}")
target_link_libraries(user PRIVATE sennit::sennit)
"""


@pytest.fixture(scope="module")
def staged(tmp_path_factory, prebuilt):
    """What DESTDIR received under a strict umask, moved elsewhere as by a package manager."""
    folder = tmp_path_factory.mktemp("staged")
    checkout = copy_checkout(folder / "checkout")
    command = ["make", "install", f"DESTDIR={folder}/stage", f"PREFIX={folder}/final"]
    output(["sh", "-c", 'umask 077 && exec "$@"', "sh", *command], prebuilt, cwd=checkout)
    shutil.rmtree(checkout)
    assert not (folder / "final").exists()
    prefix = (folder / "stage" / folder.relative_to("/") / "final").rename(folder / "moved")
    assert [path for path in (folder / "stage").rglob("*") if not path.is_dir()] == []
    return prefix


def test_the_prefix_can_be_moved_and_read_by_all(staged):
    assert f"LD_LIBRARY_PATH={staged}/lib/sennit/lib\n" in output([staged / "bin/sennit", "run", "--dry-run"])
    for path in staged.rglob("*"):
        assert path.resolve().is_relative_to(staged) and path.stat().st_mode & 0o777 in (0o644, 0o755), path
    names = {library.name: library.resolve() for library in staged.glob("lib/*.so")}
    assert len(names) == 5 and set(names.values()) == {staged / "lib/sennit/lib" / LIBRARY}


def test_pkg_config_builds_a_program(staged, tmp_path):
    def ask(*words):
        return shlex.split(output(["pkg-config", *words, "sennit"], {"PKG_CONFIG_LIBDIR": staged / "lib/pkgconfig"}))

    assert ask("--modversion") == [VERSION]
    output(["cc", EXAMPLE, *ask("--cflags", "--libs"), "-o", tmp_path / "user"])
    assert output([tmp_path / "user"], {"LD_LIBRARY_PATH": ask("--variable=libdir")[0]}) == EXAMPLE_SAYS


def test_cmake_builds_a_program_and_minds_the_version(staged, tmp_path):
    def configure(wanted):
        definitions = [f"-DWANTED={wanted}", f"-DEXAMPLE={EXAMPLE}", f"-DCMAKE_PREFIX_PATH={staged}"]
        return execute(["cmake", "-S", tmp_path, "-B", tmp_path / "out", *definitions])

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    major, minor, patch = map(int, VERSION.split("."))
    for other in (f"{major}.{minor}.{patch + 1}", f"{major + 1}.0", "0.0.1"):
        assert f"version: {VERSION}" in configure(other).stderr
    for served in ("", f"{major}.{minor}", f"{VERSION};EXACT"):
        done = configure(served)
        assert done.returncode == 0, done.stderr
    output(["cmake", "--build", tmp_path / "out"])
    assert output([tmp_path / "out/user"]) == EXAMPLE_SAYS


def test_an_upgrade_leaves_no_old_source_and_spares_running_jobs(checkout, prebuilt, tmp_path):
    command = ["make", "install", f"DESTDIR={tmp_path}"]
    output(command, prebuilt, cwd=checkout)
    package = tmp_path / "usr/local/lib/sennit"
    (package / "_native/backend/dropped.cc").touch()
    (tmp_path / "in-use").hardlink_to(package / "lib" / LIBRARY)
    output(command, prebuilt, cwd=checkout)
    assert not (package / "_native/backend/dropped.cc").exists()
    assert not (tmp_path / "in-use").samefile(package / "lib" / LIBRARY)


def test_a_place_that_will_not_do_is_refused(checkout, prebuilt, tmp_path):
    def refusal(*words):
        return complaint(["make", "install", *words], prebuilt, cwd=checkout)

    (tmp_path / "lib/sennit").mkdir(parents=True)
    (tmp_path / "lib/sennit/notes").touch()
    assert "is not an installation of sennit; move it" in refusal(f"PREFIX={tmp_path}")
    assert (tmp_path / "lib/sennit/notes").exists() and not (tmp_path / "bin").exists()
    assert "cannot write to" in refusal(f"PREFIX={tmp_path}/lib/sennit/notes")
    assert "must start with /" in refusal(f"DESTDIR={tmp_path}/stage", "PREFIX=opt")
    assert "write $HOME instead" in refusal("PREFIX=~/sennit")
