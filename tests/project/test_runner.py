"""`make test` must never count a crash, a hang or an empty suite as a pass."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[2] / "tools/run_tests.py"
WRITE_GOOD_REPORT = """echo '<testsuites><testcase classname="A" name="B"/></testsuites>' > "${1#*xml:}"\n"""


def command(folder, *words, deadline=120):
    return [sys.executable, RUNNER, "--build", folder, "--deadline", str(deadline), *words]


def run(folder, *words, **options):
    result = subprocess.run(command(folder, *words, **options), capture_output=True, text=True, timeout=180, cwd=folder)
    return result.returncode, result.stdout.splitlines()


def program(folder: Path, script: str, name: str = "fake_test") -> Path:
    path = folder / name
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


def test_the_first_and_last_suites_run_together_and_all_are_counted(tmp_path):
    meet = 'touch "$0.runs"; until [ -e a.runs -a -e z.runs ]; do sleep 0.01; done\n' + WRITE_GOOD_REPORT
    first, last = (program(tmp_path, meet, name) for name in "az")
    status, lines = run(tmp_path, "--two-at-once", first, program(tmp_path, "exit 0"), last)
    assert (status, lines[-1]) == (1, "2 passed, 1 failed, 0 skipped")


def test_a_runner_that_is_ended_ends_its_suites(tmp_path):
    suites = [program(tmp_path, 'echo $$ > "$0.new"; mv "$0.new" "$0.pid"; exec sleep 1000', name) for name in "ab"]
    with subprocess.Popen(command(tmp_path, "--two-at-once", *suites)) as runner:
        while len(pids := list(tmp_path.glob("*.pid"))) < 2:
            time.sleep(0.01)
        runner.terminate()
    assert runner.returncode == 143
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid.read_text()), 0)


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
