"""The programs that check and measure the kernels on a GPU, on the stand-in driver."""

import json
import re
import sys

import pytest
from cuda_build import BUILD, need_image, run

CHECK = BUILD / "tests/gpu_kernels"
BENCH = BUILD / "bench/gpu_kernels"
SMALL_BENCH = [BENCH, "--bytes", "64K", "--rounds", "1"]


def on_stand_in(*command, options=""):
    return run(*command, LD_LIBRARY_PATH=str(BUILD / "tests/fake-cuda"), FAKE_CUDA=options)


@pytest.mark.parametrize("flag", ["--quick", "--no-huge"])
def test_the_checks_pass(flag):
    need_image()
    done = on_stand_in(CHECK, flag)
    assert done.returncode == 0, done.stderr
    *checks, last = done.stdout.splitlines()
    assert {"ok EveryReduction", "ok EveryConversion", "ok Packing", "ok SharedTable"} <= set(checks)
    assert re.fullmatch(r"passed \d{4,} checks on Stand-in GPU", last)


def test_the_bench_measures_each_case_on_both_grids():
    need_image()
    done = on_stand_in(*SMALL_BENCH, "--blocks", "3")
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    cases = {grid: [line["case"] for line in lines if line["grid"] == grid] for grid in ("default", "full")}
    assert cases["default"] == cases["full"]
    assert {"sum float32 x2", "convert float32 to bfloat16", "pack 128 tensors"} <= set(cases["full"])
    for line in lines:
        assert (line["blocks"] == 3) == (line["grid"] == "default")
        assert line["percent_of_copy"] == pytest.approx(100 * line["kernel_gbps"] / line["copy_gbps"], rel=0.01)


@pytest.mark.parametrize("command", [[CHECK, "--quick"], SMALL_BENCH], ids=["check", "bench"])
class TestExitStatus:
    def test_without_a_driver(self, command):
        if run(sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')", LD_LIBRARY_PATH="").returncode == 0:
            pytest.skip("this machine has a CUDA driver")
        done = run(*command, LD_LIBRARY_PATH="")
        assert (done.returncode, done.stdout) == (77, "")
        assert "cannot load the CUDA driver" in done.stderr

    def test_without_a_gpu(self, command):
        done = on_stand_in(*command, options="devices=0")
        assert (done.returncode, done.stdout) == (77, "")
        assert "there is no GPU" in done.stderr

    def test_after_a_failed_launch(self, command):
        need_image()
        done = on_stand_in(*command, options="fail=cuLaunchKernel:719")
        assert (done.returncode, done.stdout) == (1, "")
        assert "cuLaunchKernel failed" in done.stderr

    def test_for_a_bad_flag(self, command):
        done = on_stand_in(*command, "--fast")
        assert done.returncode == 2
        assert "unknown flag '--fast'" in done.stderr
