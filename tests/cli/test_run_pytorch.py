"""Unmodified PyTorch jobs under `sennit run`, on real ranks."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from sennit_command import SENNIT, copy_of_the_build, execute, finish, sennit_run, start, succeeded

JOB = Path(__file__).with_name("training_job.py")
SERVED = ["gloo", "sennit", 3]
UNSERVED = ["gloo", "ProcessGroupGloo", 3]
TRAINED = {"world": SERVED, "overlaps": True}

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is absent; run make venv")


def seen_by_ranks(folder, ranks=2):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


def warnings_in(stderr):
    return [
        line.partition("warning: ")[2]
        for line in stderr.splitlines()
        if line.startswith("sennit[") and "warning: " in line
    ]


@pytest.fixture(scope="module")
def python_without_sennit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/python*/site-packages")
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if "sennit" not in package.name:
            (packages / package.name).symlink_to(package)
    assert "No module named 'sennit'" in execute([folder / "bin/python", "-c", "import sennit"]).stderr
    return folder / "bin/python"


@pytest.fixture(scope="module")
def tour(python_without_sennit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    torchrun = [python_without_sennit, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    succeeded(sennit_run("--", *torchrun, "--nproc-per-node=2", JOB, "tour", folder))
    return seen_by_ranks(folder)


def test_torchrun_trains_with_overlap_in_a_python_that_lacks_sennit(tour):
    assert all(seen.items() >= TRAINED.items() for seen in tour), tour


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("name", "gloo"),
        ("new group", SERVED),
        ("mesh", SERVED),
        ("split", [SERVED, SERVED]),
        ("asking for None", ["undefined", "sennit", 3]),
        ("asking for GLOO", SERVED),
        ("asking for cpu:gloo", ["cpu:gloo", "sennit", 3]),
        ("asking for cpu:gloo,cuda:fake", ["cpu:gloo,cuda:fake", "sennit", 3]),
        ("asking for sennit", ["sennit", "sennit", 3]),
        ("for cuda", "ProcessGroupGloo"),
        ("beside gloo", "FakeProcessGroup"),
    ],
)
def test_sennit_has_the_cpu_tensors_under_the_name_that_the_script_expects(tour, case, expected):
    if case in ("split", "asking for None") and case not in tour[0]:
        pytest.skip("this case needs a newer PyTorch, or a host without a GPU")
    assert [seen[case] for seen in tour] == [expected] * 2


def test_a_group_leaves_out_the_other_ranks(tour):
    assert [seen["first alone"] for seen in tour] == [["gloo", "sennit", 1], None]


def test_a_monitored_barrier_and_a_shortened_timeout_name_the_late_rank(tour):
    barrier, all_reduce = tour[0]["late"]
    assert "rank 1" in barrier.lower() or "ranks 1" in barrier.lower()
    assert "rank 1" in all_reduce


def test_spawned_ranks_are_served_and_verified(tmp_path):
    done = succeeded(sennit_run("--verify=5", "--", sys.executable, JOB, "spawn", tmp_path))
    assert [seen["world"] for seen in seen_by_ranks(tmp_path)] == [SERVED] * 2
    assert "--verify passed: the gradients of 5 steps" in done.stderr


@pytest.mark.skipif("TEST_FULL" not in os.environ, reason="Lightning's own launcher runs only in make test-full")
def test_ranks_that_lightning_starts_are_served(tmp_path):
    if not importlib.util.find_spec("lightning"):
        pytest.skip("Lightning is absent; make test installs it")
    succeeded(sennit_run("--", sys.executable, JOB, "lightning", tmp_path, cwd=tmp_path))
    assert seen_by_ranks(tmp_path) == [TRAINED] * 2


@pytest.mark.parametrize(
    ("flag", "expected"), [("--no-backend", {"world": UNSERVED}), ("--no-overlap", {"overlaps": None})]
)
def test_a_part_can_be_turned_off(flag, expected, tmp_path):
    succeeded(sennit_run(flag, "--", sys.executable, JOB, "fork", tmp_path))
    assert seen_by_ranks(tmp_path) == [TRAINED | expected] * 2


def test_ranks_that_differ_agree_on_gloo_and_say_why_once(tmp_path):
    no_compiler = {"CXX": "no-such-compiler", "XDG_CACHE_HOME": str(tmp_path)}
    ranks = [
        ([SENNIT, "run", "--"], {}),
        ([SENNIT, "run", "--"], {}),
        ([copy_of_the_build(tmp_path / "bare"), "run", "--"], no_compiler),
        ([], {}),
    ]
    processes = [
        start([*under, sys.executable, JOB, "unequal_ranks", tmp_path], given | {"RANK": str(rank), "WORLD_SIZE": "4"})
        for rank, (under, given) in enumerate(ranks)
    ]
    first, second, *_ = map(succeeded, [finish(process) for process in processes])

    seen = seen_by_ranks(tmp_path, 4)
    assert [each["world"] for each in seen] == [["gloo", "ProcessGroupGloo", 10]] * 4
    assert [each["able"] for each in seen[:2]] == [SERVED] * 2
    assert [each["unable"] for each in seen[:3]] == [["gloo", "ProcessGroupGloo", 6]] * 3
    absent, unable = warnings_in(first.stderr)
    assert "not started with `sennit run`" in absent
    assert "on rank 2" in unable and "no-such-compiler" in unable
    assert warnings_in(second.stderr) == []


@pytest.mark.parametrize(
    ("flag", "name", "values"),
    [("--no-overlap", "SENNIT_OVERLAP", ["cpu", "off"]), ("--verify=5", "SENNIT_VERIFY", ["0", "5"])],
)
def test_ranks_that_would_train_differently_stop_and_show_both_values(flag, name, values, tmp_path):
    processes = [
        start([SENNIT, "run", *flags, "--", sys.executable, JOB, "by_hand", tmp_path], {"RANK": str(rank)})
        for rank, flags in enumerate([[], [flag]])
    ]
    ends = [finish(process) for process in processes]
    assert [end.returncode for end in ends] == [1, 1]
    (complaint,) = re.findall(rf"ValueError: {name} is (.*); set it alike", "".join(end.stderr for end in ends))
    assert sorted(complaint.split(" but ")) == [f"{value} on rank {rank}" for rank, value in enumerate(values)]


def test_gloos_variables_are_respected_and_a_backend_that_cannot_start_leaves_gloo(tmp_path):
    done = succeeded(sennit_run("--", sys.executable, JOB, "unservable", tmp_path))
    assert seen_by_ranks(tmp_path) == [{"no interface": UNSERVED, "named interface": SERVED, "lazy": UNSERVED}] * 2
    assert done.stderr.count("interfaces, best first: lo ") == 2
    no_interface, lazy = warnings_in(done.stderr)
    assert "absent" in no_interface
    assert "TORCH_GLOO_LAZY_INIT" in lazy


def test_importing_pytorch_loads_nothing_heavy_even_if_sennit_is_what_imports_it():
    program = (
        "import sennit._backend, sys, torch; print(hasattr(torch.distributed.split_group, '__wrapped__'),"
        "[name for name in sys.modules if name.startswith(('torch._dynamo', 'sennit._overlap', 'sennit_'))])"
    )
    assert succeeded(sennit_run("--", sys.executable, "-c", program)).stdout == "True []\n"


def test_without_sennit_run_the_backend_needs_no_import_and_costs_nothing_until_then():
    program = (
        "import sys, torch.distributed as dist; print(sorted(name for name in sys.modules if 'sennit.' in name));"
        "print(dist.is_backend_available('sennit'));"
        "dist.init_process_group('sennit', store=dist.HashStore(), rank=0, world_size=1); dist.barrier()"
    )
    assert succeeded(execute([sys.executable, "-c", program])).stdout == "['sennit._entry_points']\nTrue\n"
