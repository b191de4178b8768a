"""Jobs that take turns on real links. Each scene of sharing_scenes.py runs on hosts of its own."""

import os
import sys
from pathlib import Path

import pytest

FULL = "TEST_FULL" in os.environ


def play(cluster, hosts: int, *scene: str, nics: int = 1) -> None:
    script = str(Path(__file__).with_name("sharing_scenes.py"))
    options = ["--count", str(hosts), "--nics", str(nics), "--rate", "100mbit", "--limit", "280", "--once"]
    done = cluster.rig(*options, "--", sys.executable, script, *scene)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "ways",
    [("ring", "collnet")] + [("engine", "ring"), ("collnet", "backend"), ("backend", "engine")] * FULL,
    ids="-over-".join,
)
def test_the_higher_job_goes_first_and_cannot_stall_the_lower(cluster, ways):
    play(cluster, 2, "turns", *ways)


def test_jobs_whose_hosts_partly_overlap_are_ordered_alike_everywhere(cluster):
    play(cluster, 3, "overlapping")


def test_a_rank_yields_to_a_job_that_only_its_peer_knows(cluster):
    play(cluster, 3, "far_end")


def test_a_jobs_own_processes_are_no_rivals_however_it_is_started(cluster):
    play(cluster, 2, "identities")


def test_jobs_on_different_nics_take_no_turns(cluster):
    play(cluster, 2, "other_nics", nics=2)


def test_a_job_in_a_container_takes_part_only_through_the_directory(cluster):
    play(cluster, 2, "containers")
