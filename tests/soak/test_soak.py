"""A short soak passes, and each of its checks can fail. TEST_SEED chooses other faults."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import strangers
from census import ALLOWED_GROWTH, LEAST_CENSUSES, growths
from episodes import episodes

from bench.cuts.networks import Hosts
from bench.launch import RIG_CANNOT_RUN
from bench.results import FailedError

RUN = [sys.executable, str(Path(__file__).with_name("run.py"))]
SEED = os.environ.get("TEST_SEED", "1")
SECONDS = 120 if "TEST_FULL" in os.environ else 0

pytestmark = pytest.mark.timeout(800)


@pytest.fixture(scope="module")
def soak():
    """The soaks run side by side, since they mostly wait."""
    if not shutil.which("nft", path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        pytest.skip("nft is not installed")
    flags = {"sound": f"--seconds={SECONDS}", "spoil": "--defect=spoil", "leak": "--defect=leak"}
    runs = {
        name: subprocess.Popen(
            [*RUN, "--seconds=0", f"--seed={SEED}", flag], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for name, flag in flags.items()
    }

    def finish(name: str, status: int) -> str:
        output, _ = runs[name].communicate()
        if runs[name].returncode == RIG_CANNOT_RUN:
            pytest.skip(output.strip())
        assert runs[name].returncode == status, output
        return output

    yield finish
    for run in runs.values():
        run.kill()
        run.wait()


def test_a_sound_job_passes_and_has_met_every_kind_of_fault(soak):
    output = soak("sound", 0)
    for count in ("rounds checked", "rails lost", "stops", "strangers answered", "silent strangers sent away"):
        assert re.search(rf"^{count}: [1-9]", output, re.MULTILINE), output
    assert all(kind in output for kind in Hosts.kinds), output


def test_a_wrong_element_fails_the_soak(soak):
    assert re.search(rf"(?s)WRONG element.*FAILED with seed {SEED}", soak("spoil", 1))


def test_each_kind_of_leak_fails_the_soak_and_names_its_rank(soak):
    grown = re.findall(r"rank (\d) grew from \d+ to \d+ ([^;\n]+)", soak("leak", 1))
    assert grown == [("1", what) for what in ALLOWED_GROWTH]


def test_a_rank_that_keeps_a_silent_stranger_fails_the_soak(monkeypatch):
    monkeypatch.setattr(strangers, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(strangers, "KNOCK_SECONDS", 60)
    kept = []

    def greet() -> None:
        kept.append(listener.accept()[0])
        kept[0].send(b"challenge")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet).start()
        callers = strangers.Strangers([strangers.Door(os.getpid(), listener.getsockname())])
        callers.loiter(callers.doors[0])
        with kept[0], pytest.raises(FailedError, match="was kept"):
            callers.loiterers()


@pytest.mark.parametrize("what", ALLOWED_GROWTH)
def test_growth_counts_but_the_warm_up_and_a_spike_do_not(what):
    def history(*steps: int) -> list[dict[str, float]]:
        return [dict.fromkeys(ALLOWED_GROWTH, 1) | {what: step * (ALLOWED_GROWTH[what] + 1)} for step in steps]

    assert growths(history(0, 0, 0, 5, 5, 5, 5, 5, 5, 5, 9, 5)) == []
    assert len(growths(history(5, 5, 5, 5, 5, 5, 5, 5, 5, 6, 6, 6))) == 1


def test_the_faults_follow_from_the_seed():
    first, again, other = (list(islice(episodes(seed), LEAST_CENSUSES)) for seed in (7, 7, 8))
    assert first == again != other


@pytest.mark.parametrize("flag", ["--seconds=-1", "--seconds=nan", "--seed=-1", "--build=/no/such/folder"])
def test_a_bad_flag_is_explained(flag):
    done = subprocess.run([*RUN, flag], capture_output=True, text=True)
    assert done.returncode == 2 and re.search("must be from|`make soak` builds it", done.stderr), done.stderr
