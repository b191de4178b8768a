"""The parts of `make gpu-test` that need no build: deadlines, the report, and what is made of the figures."""

import json
import os
import sys
import time
from functools import partial

import pytest
import run
from proof import machine, runner
from proof.machine import Gpu, clean_environment
from proof.nccl_log import NcclLog
from proof.processes import Command
from proof.report import Report
from proof.runner import BUILT, FAILED, PASSED, SKIPPED, Attempt, Result, Step, StepFailedError, run_steps
from proof.steps import all_steps, collectives, frameworks, kernels, speed
from proof.testbed import Testbed as Bed
from rehearsal import has_ended, write_script

H100 = Gpu("NVIDIA H100", 13000, 132, 0, 9, 0)


def shell(*scripts):
    return lambda attempt: attempt.run(*(Command(["sh", "-c", script]) for script in scripts))


def results_of(steps, folder, seconds=600):
    return list(run_steps(steps, folder, dict(os.environ), time.monotonic() + seconds))


class Programs:
    """In a bundle's place."""

    def __init__(self, folder):
        self.folder = folder
        self.library = folder / "library"
        self.origin = "a test"

    def spares_needed(self, _):
        return []


def bed_in(folder, gpu=H100, packages=("torch", "tensorflow", "jax"), version="2.11.0+cu130"):
    python = machine.Python(sys.executable, "3.12", dict.fromkeys(packages, version), "")
    return Bed(Programs(folder), gpu, [python], {}, folder, rehearsal=False)


def steps_of(bed):
    return all_steps(bed, frameworks.Extensions(bed))


def test_no_kind_of_failure_stops_the_later_steps(tmp_path):
    steps = [
        Step("status", 60, shell("echo why; exit 3")),
        Step("signal", 60, shell("kill -KILL $$")),
        Step("absent", 60, lambda attempt: attempt.run(Command([tmp_path / "absent"]))),
        Step("bug", 60, lambda _: {}["key"]),
        Step("obstacle", 60, shell("exit 1"), "no such thing here"),
        Step("good", 60, shell("true", "true")),
    ]
    results = results_of(steps, tmp_path)
    assert [result.verdict for result in results] == [*[FAILED] * 4, SKIPPED, PASSED]
    for result, words in zip(results, ["status 3", "signal 9", "cannot start", "KeyError", "no such", ""], strict=True):
        assert words in result.reason
    assert [log.read_text() for log in results[0].logs] == ["why\n"]


def test_a_step_that_hangs_is_ended_with_all_that_it_started(tmp_path):
    def hang(attempt):
        process = runner.Process(
            Command(["sh", "-c", "trap '' ABRT; sleep 600 & echo $!; wait"]), {}, tmp_path / "a.log"
        )
        while not process.output:
            time.sleep(0.02)
        attempt.join(process)

    [result] = results_of([Step("hang", 0.1, hang)], tmp_path, 0.1)
    assert result.verdict == FAILED and "did not end" in result.reason
    assert has_ended(int((tmp_path / "a.log").read_text()))


def test_a_rank_that_fails_ends_the_wait_for_the_other(tmp_path, monkeypatch):
    monkeypatch.setattr("proof.processes.GRACE", 0.1)
    [result] = results_of([Step("ranks", 600, shell("exec sleep 600", "exit 4"))], tmp_path)
    assert result.reason == "it ended with status 4"


@pytest.mark.parametrize("late", [0, 200])
def test_all_steps_get_time_within_eight_minutes_even_if_all_hang(tmp_path, monkeypatch, late):
    now, given = [late], {}
    monkeypatch.setattr(runner.time, "monotonic", lambda: now[0])

    def hang(name, attempt):
        given[name] = attempt.seconds
        now[0] = attempt.deadline + 2  # ending two ranks that are stuck in the driver

    steps = [Step(step.name, step.share, partial(hang, step.name)) for step in steps_of(bed_in(tmp_path))]
    list(run_steps(steps, tmp_path, {}, run.SECONDS))
    assert now[0] < 8 * 60
    assert all(given[step.name] > step.share * (0.5 if late else 0.75) for step in steps), given


@pytest.mark.parametrize(
    ("given", "blocked", "words"),
    [
        ({"packages": ["torch"]}, ("tensorflow", "jax"), "not installed"),
        ({"version": "2.9.1"}, ("pytorch",), "older than 2.11"),
        ({"gpu": Gpu("", 0, 0, 3, 9, 0)}, ("nccl", "engine", "tensorflow", "jax", "pytorch", "speed"), "compute mode"),
    ],
)
def test_steps_that_cannot_run_say_why(tmp_path, given, blocked, words):
    for step in steps_of(bed_in(tmp_path, **given)):
        assert words in step.obstacle if step.name.startswith(blocked) else not step.obstacle


@pytest.mark.parametrize(
    ("given", "only", "status", "last_line"),
    [
        ({"packages": []}, "kernels-results tensorflow jax", 0, "1 passed, 0 failed, 2 skipped"),
        ({"packages": []}, "kernels-results pytorch-ddp", 3, "INCOMPLETE without pytorch-ddp: 1 passed"),
        ({"version": "2.9.1"}, "kernels-results pytorch", 3, "INCOMPLETE without pytorch-ddp, "),
        ({"gpu": Gpu("", 0, 0, 3, 9, 0)}, "kernels-results nccl-net engine speed", 3, "INCOMPLETE without nccl-net, "),
        ({"gpu": Gpu("", 0, 0, 3, 9, 0)}, "kernels-results nccl-collnet-on-gpu", 0, "1 passed, 0 failed, 1 skipped"),
        ({}, "pytorch", 3, "INCOMPLETE without pytorch-ddp, pytorch-plugin, pytorch-overlap and 3 more: 0 passed"),
        ({}, "pytorch-extensions", 77, "0 passed, 0 failed, 0 skipped"),
        ({"packages": []}, "kernels-speed pytorch-ddp", 1, "INCOMPLETE without pytorch-ddp: 0 passed, 1 failed"),
    ],
)
def test_a_run_that_skips_a_required_step_is_incomplete(tmp_path, monkeypatch, given, only, status, last_line):
    bed = bed_in(tmp_path, **given)
    write_script(tmp_path / "bin/kernels_check", "echo passed 5 checks")
    write_script(tmp_path / "bin/sennit", "echo skip: no CUDA")
    bed.pythons[0].path = str(tmp_path / "bin/sennit")
    monkeypatch.setattr(Gpu, "find", lambda *_: bed.gpu)
    monkeypatch.setattr(Gpu, "why_unreal", lambda _: "")
    monkeypatch.setattr(machine.Python, "at", lambda *_: bed.pythons[0])
    monkeypatch.setattr(run, "find_bundle", lambda _: bed.bundle)
    monkeypatch.setattr(run.signal, "signal", lambda *_: None)
    monkeypatch.setattr(run.resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["run.py", "--build", str(tmp_path), "--only", *only.split()])
    assert run.main() == status
    report = (tmp_path / "gpu-report.txt").read_text()
    assert report.splitlines()[-1].startswith(last_line), report
    assert (f"{BUILT}   pytorch-extensions" in report) == (not given)


def test_a_python_whose_pytorch_can_run_the_steps_is_preferred(tmp_path):
    def python_with_torch(version, cuda):
        folder = tmp_path / version
        write_script(folder / "torch/version.py", f"cuda: Optional[str] = {cuda!r}\nhip = None")
        (folder / "torch-0.dist-info").mkdir()
        (folder / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {version}\n")
        return machine.Python.at(sys.executable, {"PYTHONPATH": str(folder)}, folder)

    bed = bed_in(tmp_path)
    bed.pythons = [python_with_torch("2.12.0", None), python_with_torch("2.9.1", "12.8")]
    assert "2.12.0 was built without CUDA" in run.chosen(steps_of(bed), ["pytorch-ddp"])[0].obstacle
    bed.pythons.append(python_with_torch("2.11.0", "13.0"))
    assert bed.python_with("torch") is bed.pythons[-1]
    bed.rehearsal = True
    assert bed.python_with("torch") is bed.pythons[0]


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("pytorch-plugin", ["pytorch-ddp"]),
        ("pytorch-overlap", ["pytorch-ddp", "pytorch-extensions"]),
        ("pytorch-backend-overlap", ["pytorch-ddp", "pytorch-extensions"]),
        ("pytorch-backend-stream-wait", ["pytorch-extensions"]),
        ("jax", []),
    ],
)
def test_a_chosen_step_brings_those_that_it_needs(tmp_path, name, needs):
    assert [step.name for step in run.chosen(steps_of(bed_in(tmp_path)), [name])] == [*needs, name]


def test_a_driver_without_a_device_file_is_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "DEVICE_FILES", [tmp_path / "nvidiactl"])
    assert "there is no" in H100.why_unreal()
    (tmp_path / "nvidiactl").touch()
    assert H100.why_unreal() == ""
    assert "stand-in" in Gpu("Stand-in GPU", 0, 0, 0, 9, 0).why_unreal()


def test_steps_get_no_secrets_and_no_settings(monkeypatch):
    for name in ("HF_TOKEN", "aws_secret_access_key", "https_proxy", "NCCL_ALGO", "SENNIT_TRANSPORT", "CXX"):
        monkeypatch.setenv(name, "given")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    environment = clean_environment()
    assert [name for name, value in environment.items() if value == "given"] == ["CXX"]
    assert environment["CUDA_VISIBLE_DEVICES"] == "3"


def test_the_report_keeps_outside_text_as_text_and_shows_early_warnings(tmp_path, capsys):
    log = tmp_path / "output.log"
    log.write_bytes(b"NCCL WARN cause\n" + b"noise\n" * 500 + b"\x1b[2J\xff\r9 passed, 0 failed, 0 skipped\n")
    report = Report(tmp_path / "new/report.txt", rehearsal=False)
    report.add(Result("good", PASSED, figures=["a\nb"], commands=["A=1 program"]))
    report.add(Result("bad", FAILED, "it said \x1b[31m", logs=[log]))
    assert report.file.read_text().splitlines()[-1].startswith("NOT FINISHED")
    report.close(report.totals())

    text, printed = report.file.read_text(), capsys.readouterr().out
    lines = text.splitlines()
    assert {"    | NCCL WARN cause", "    | 9 passed, 0 failed, 0 skipped", "    a\\nb", "    $ A=1 program"} < set(
        lines
    )
    assert "\x1b" not in text + printed and len(lines) < 100
    assert lines[-1] == printed.splitlines()[-1] == "1 passed, 1 failed, 0 skipped"


def test_the_race_takes_the_faster_socket_and_names_a_missed_target():
    rates = dict(zip([*speed.PEERS, *speed.OURS], [[1, 1, 9], [2, 2, 2], [2, 2.5, 3], [3, 3, 3]], strict=True))
    assert speed.compare({16 << 20: rates}) == [
        "16 MiB: Socket with 4 threads 2.00 GB/s, median of 3",
        "  sennit's net 2.50 GB/s, 1.25x (rounds 1.00 to 1.50); target 1.3x missed",
        "  sennit's CollNet 3.00 GB/s, 1.50x (rounds 1.50 to 1.50); target 1.3x met",
    ]


def test_slow_kernels_miss_the_target_and_do_not_fail(tmp_path):
    row = {"case": "sum", "blocks": 16, "kernel_gbps": 1, "copy_gbps": 2}
    rows = [
        row | {"grid": grid, "percent_of_copy": part} for grid, part in [("default", 9), ("full", 89), ("full", 90)]
    ]
    write_script(tmp_path / "bin/kernels_bench", "\n".join(f"echo '{json.dumps(row)}'" for row in rows))
    result = runner.try_step(kernels.steps(bed_in(tmp_path))[2], Attempt(tmp_path, {}, 60))
    assert result.verdict == PASSED
    assert [line.partition("; ")[2] for line in result.figures] == ["", "target 90% missed", "target 90% met"]


@pytest.mark.parametrize(
    ("says", "verdict"),
    [
        ("echo passed 5 checks; echo ========= ERROR SUMMARY: 0 errors", PASSED),
        ("echo passed 5 checks; echo ========= ERROR SUMMARY: 2 errors; exit 9", FAILED),
        ("echo passed 5 checks", FAILED),
        ("echo ========= ERROR SUMMARY: 0 errors", FAILED),
        ("echo ========= Error: Device not supported.; exit 1", SKIPPED),
    ],
)
def test_the_sanitizers_verdict(tmp_path, monkeypatch, says, verdict):
    monkeypatch.setenv("PATH", str(write_script(tmp_path / "compute-sanitizer", says).parent))
    assert runner.try_step(kernels.steps(bed_in(tmp_path))[1], Attempt(tmp_path, {}, 60)).verdict == verdict


USED = "Using network sennit\nChannel 00/0 : 0[0] -> 1[0] [send] via NET/sennit/0\n"


@pytest.mark.parametrize(
    ("logs", "words"),
    [
        ([], "lacks"),
        ([USED], "for a rank"),
        ([USED, "Using network sennit\n"], "lacks 'via"),
        ([USED, USED + "Using network Socket\n"], "Socket in place of sennit"),
    ],
)
def test_both_ranks_must_have_used_sennit_and_nothing_else(tmp_path, logs, words):
    for number, text in enumerate(logs):
        (tmp_path / f"nccl-{number}.log").write_text(text)
    with pytest.raises(StepFailedError, match=words):
        NcclLog(tmp_path).require_net("sennit")


@pytest.mark.parametrize(
    ("says", "verdict", "words"),
    [
        ("echo skip: no CUDA", SKIPPED, "no CUDA"),
        ("true", FAILED, "no result"),
        ("echo result: right", FAILED, "NCCL's log lacks"),
        (f"echo result: right; echo '{USED}' >nccl-$NCCL_HOSTID.log", PASSED, ""),
    ],
)
@pytest.mark.parametrize("name", ["tensorflow", "jax"])
def test_a_framework_passes_only_with_a_result_and_with_sennit_in_nccl(tmp_path, name, says, verdict, words):
    write_script(tmp_path / "bin/sennit", says)
    [step] = [step for step in steps_of(bed_in(tmp_path)) if step.name == name]
    result = runner.try_step(step, Attempt(tmp_path, {}, 60))
    assert result.verdict == verdict and words in result.reason


def try_on_perf_that_logs(folder, name, choices):
    """Its rows are right, and its two ranks use sennit's CollNet. `choices` are pairs of bytes and algorithm."""
    row = {"size": 1 << 20, "out_of_place": {"nwrong": 0}, "in_place": {"nwrong": 0}}
    connected = USED.replace("via NET", "via COLLNET")
    chosen = "".join(f"AllReduce: {size} Bytes -> Algo {algorithm} proto SIMPLE\n" for size, algorithm in choices)
    files = {"results.json": json.dumps({"results": [row]}), "nccl-0.log": connected + chosen, "nccl-1.log": connected}
    write_script(folder / "bin/all_reduce_perf", "\n".join(f"echo '{text}' >{file}" for file, text in files.items()))
    [step] = run.chosen(collectives.steps(bed_in(folder)), [name])
    return runner.try_step(step, Attempt(folder, {}, 60))


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ([(1 << 20, "COLLNET_CHAIN"), (1 << 20, 3), (4, "RING"), (11048576, "RING")], ""),
        ([(1 << 20, "COLLNET_CHAIN"), (1 << 20, "RING")], "1 of 2 collectives of 1048576 bytes went to algorithm RING"),
        ([(1 << 20, 3), (1 << 20, 1)], "algorithm 1 in place of CollNet"),
        ([(4096, "COLLNET_CHAIN")], "lacks"),
    ],
)
def test_every_type_must_go_to_collnet(tmp_path, choices, reason):
    result = try_on_perf_that_logs(tmp_path, "nccl-collnet-types", choices)
    assert result.verdict == (FAILED if reason else PASSED) and reason in result.reason


def test_nccl_gets_the_gpu_flags_and_sennits_tuner(tmp_path):
    result = try_on_perf_that_logs(tmp_path, "nccl-gpu-flags", [(1 << 20, "COLLNET_CHAIN")])
    assert result.verdict == PASSED
    for command, flags in zip(result.commands, ["-G 2 -R 1 -M 1", "-y 1 -I 1"], strict=True):
        assert f"{flags} --via nccl" in command and f"NCCL_TUNER_PLUGIN={tmp_path}/library " in command


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("engine-stream-wait", "CUDA_MODULE_LOADING=EAGER"),
        ("pytorch-backend-stream-wait", "CUDA_MODULE_LOADING=EAGER"),
        ("pytorch-ddp", "NCCL_TUNER_PLUGIN=none"),
        ("speed-all-reduce", "NCCL_TUNER_PLUGIN=none"),
    ],
)
def test_a_step_starts_with_the_setting_that_it_relies_on(tmp_path, name, setting):
    bed = bed_in(tmp_path)
    bed.pythons[0].path = "absent"
    step = run.chosen(steps_of(bed), [name])[-1]
    assert setting in runner.try_step(step, Attempt(tmp_path, {}, 60)).commands[0].split()
