"""How ranks start, disagree and end."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from perf_runs import BUILD, DEADLINE, ROOT, VIAS, Run, finish, launched, pids_once_running, wait_until, watched_plugin

SMALL = "-b 4K -e 4K -n 2"
ENDLESS = "-b 1M -e 1M -N 0 -J r.json"


def alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("via", ["engine", "collnet"])
def test_ranks_from_a_launcher(perf, via):
    first, *others = map(finish, launched(perf, *[(f"all_reduce --via {via} {SMALL}", {})] * 3))
    assert first.rows and len(re.findall(r"#  Rank", first.out)) == 3
    assert others == [Run(0, "", "")] * 2


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="mpirun is not installed")
@pytest.mark.parametrize(("least", "status"), [("1e-9", 0), ("1e9", 7)])
def test_under_mpirun(perf, least, status):
    mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "3")
    run = perf(f"all_gather {SMALL}", under=mpirun, NCCL_TESTS_MIN_BW=least)
    assert run.status == status and [row.count for row in run.all_rows] == [340], str(run)
    assert run.out.count("# Collective test concluded") == 1


@pytest.mark.parametrize(
    ("command", "variables", "status", "words"),
    [
        ("all_reduce --via ring -n many", {}, 6, ["many"]),
        ("all_reduce --via ring -b 8B", {}, 255, ["8B"]),
        ("all_reduce --via ring -n 7", {}, 6, ["--iters) 7", "rank 0 has -n (--iters) 20"]),
        ("all_reduce --via ring -d half", {}, 6, ["half", "float"]),
        ("all_reduce --via engine", {}, 6, ["--via engine", "--via ring"]),
        ("reduce --via ring", {}, 6, ["reduce_perf"]),
        ("all_reduce --via ring", {"NCCL_TESTS_SPLIT": "MOD 2"}, 6, ["NCCL_TESTS_SPLIT"]),
        ("all_reduce --via ring", {"NCCL_MIN_NCHANNELS": 4}, 6, ["NCCL_MIN_NCHANNELS"]),
        ("all_reduce --via ring", {"NCCL_NET_PLUGIN": "absent"}, 3, ["absent"]),
        ("all_reduce --via ring", watched_plugin(), 6, ["watched"]),
    ],
)
def test_every_rank_hears_of_one_ranks_mistake(perf, command, variables, status, words):
    good = ("all_reduce --via ring", {})
    runs = [finish(process) for process in launched(perf, good, (command, variables), good)]
    for run in runs:
        run.fails(status, *words)
    assert "on rank 1, " in runs[0].err and "on rank 1, " in runs[2].err


def test_ranks_must_agree_on_where_the_buffers_are(perf):
    for process in launched(perf, ("all_reduce --via engine", {}), ("all_reduce --via engine --buffers device", {})):
        finish(process).fails(6, "--buffers device", "--buffers host")


def test_every_rank_hears_of_one_ranks_bad_setting(perf):
    for process in launched(perf, ("all_reduce", {}), ("all_reduce", {"SENNIT_TRANSPORT": "pigeon"})):
        run = finish(process)
        assert run.status in (3, 6) and "pigeon" in run.err, str(run)


def test_an_absent_rank_is_named(perf):
    first, second = launched(perf, ("all_reduce", {"SENNIT_TIMEOUT": 0.5}), ("all_reduce --help", {}))
    assert finish(second).status == 0
    run = finish(first)
    assert run.status in (3, 4) and "rank 1" in run.err, str(run)


@pytest.mark.parametrize("via", VIAS)
def test_a_killed_rank_ends_the_others_without_a_launchers_help(perf, via):
    ranks = launched(perf, *[(f"all_reduce --via {via} {ENDLESS}", {"FAKE_CUDA": "devices=3"})] * 3)
    pids_once_running(perf)
    ranks[1].kill()
    first, last = finish(ranks[0]), finish(ranks[2])
    first.fails(3)
    last.fails(3)
    assert first.lines[-1].startswith("# error: ")
    assert json.loads((perf.folder / "r.json").read_text())["errors"] == [first.lines[-1].removeprefix("# error: ")]


def test_a_killed_rank_is_noticed_while_a_plugin_hangs(perf):
    variables = watched_plugin() | {"STAND_IN_FAULT": "hang", "STAND_IN_NOTES": 1}
    ranks = launched(perf, *[(f"all_reduce --via ring {SMALL}", variables)] * 2)
    assert ranks[1].stderr.readline().startswith("stand-in: ")
    ranks[1].kill()
    finish(ranks[0]).fails(3, "rank 1")


def test_local_ranks_report_the_worst_status(perf):
    process = perf.start(f"all_reduce --ranks 3 {ENDLESS}")
    pids = pids_once_running(perf)
    os.kill(pids[2], signal.SIGKILL)
    finish(process).fails(128 + signal.SIGKILL, "rank 2 was ended by signal 9")
    assert not any(map(alive, pids))


def test_a_stopped_local_rank_times_out_and_is_killed(perf):
    process = perf.start(f"all_reduce --ranks 2 -T 2 {ENDLESS}")
    pids = pids_once_running(perf)
    os.kill(pids[1], signal.SIGSTOP)
    finish(process).fails(4, "rank 1 did not end by itself")
    assert not any(map(alive, pids))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_local_rank_outlives_its_parent(perf, number):
    process = perf.start(f"all_reduce --ranks 3 {ENDLESS}")
    pids = pids_once_running(perf)
    process.send_signal(number)
    run = finish(process)
    assert run.status == -number and "did not end by itself" not in run.err
    wait_until(lambda: not any(map(alive, pids)))


def test_local_jobs_do_not_meet(perf):
    jobs = [perf.start(f"all_reduce --ranks 2 {SMALL}", SENNIT_TRANSPORT="tcp") for _ in range(4)]
    assert all(finish(job).rows for job in jobs)


def test_name_suffix():
    command = ["make", "--dry-run", "-C", ROOT, f"BUILD={os.environ.get('BUILD', 'build')}", "NAME_SUFFIX=_mpi", "perf"]
    plan = subprocess.run(command, capture_output=True, text=True, check=True, timeout=DEADLINE).stdout
    assert len(set(re.findall(r"-o \S+/bin/(\w+_perf_mpi)$", plan, re.MULTILINE))) == 11


def test_a_renamed_program_keeps_its_collective(perf):
    shutil.copy(BUILD / "bin/broadcast_perf", perf.folder / "other")
    environment = perf.environment({"LD_LIBRARY_PATH": BUILD / "lib"})
    done = subprocess.run(
        [perf.folder / "other", *SMALL.split()], env=environment, capture_output=True, text=True, timeout=DEADLINE
    )
    assert [(row.op, row.root) for row in Run(done.returncode, done.stdout, done.stderr).rows] == [("none", 0)]
