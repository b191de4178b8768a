"""`make test` must never count a crash, a hang or an empty suite as a pass."""

import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[2] / "tools/run_tests.py"
WRITE_GOOD_REPORT = """echo '<testsuites><testcase classname="A" name="B"/></testsuites>' > "${1#*xml:}"\n"""


def run(folder: Path, suite: Path, deadline: float = 120) -> tuple[int, list[str]]:
    command = [sys.executable, RUNNER, "--build", folder, "--deadline", str(deadline), suite]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180, cwd=folder)
    return result.returncode, result.stdout.splitlines()


def program(folder: Path, script: str) -> Path:
    path = folder / "fake_test"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_good_program_passes(tmp_path):
    status, lines = run(tmp_path, program(tmp_path, WRITE_GOOD_REPORT))
    assert (status, lines[-1]) == (0, "1 passed, 0 failed, 0 skipped")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("kill -KILL $$", "signal 9"),
        ("exit 0", "no report"),
        (WRITE_GOOD_REPORT + "exit 23", "exit status 23"),
        ("""echo '<testsuites/>' > "${1#*xml:}" """, "has no tests"),
    ],
)
def test_a_bad_end_is_a_failure(tmp_path, script, cause):
    status, lines = run(tmp_path, program(tmp_path, script))
    assert status == 1
    assert cause in lines[-2]
    assert lines[-1].endswith("1 failed, 0 skipped")


def test_a_hang_is_a_failure(tmp_path):
    status, lines = run(tmp_path, program(tmp_path, "sleep 1000"), deadline=0.2)
    assert (status, lines[-1]) == (1, "0 passed, 1 failed, 0 skipped")
    assert "still running" in lines[-2]


def test_a_file_may_skip_as_a_whole(tmp_path):
    suite = tmp_path / "test_none.py"
    suite.write_text("import pytest\npytest.skip('no moon', allow_module_level=True)\n")
    status, lines = run(tmp_path, suite)
    assert (status, lines[-3], lines[-1]) == (0, "SKIPPED: no moon", "0 passed, 0 failed, 1 skipped")


def test_pytest_results_are_counted_and_skips_explained(tmp_path):
    suite = tmp_path / "test_mixed.py"
    suite.write_text(
        "import pytest\ndef test_good(): pass\ndef test_bad(): assert False\ndef test_odd(): pytest.skip('no moon')\n"
    )
    status, lines = run(tmp_path, suite)
    assert status == 1
    assert lines[-4:] == [
        "SKIPPED: no moon",
        "    test_mixed.test_odd",
        "FAILED: test_mixed.test_bad",
        "1 passed, 1 failed, 1 skipped",
    ]
