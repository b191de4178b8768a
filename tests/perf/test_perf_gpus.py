"""The paths on device memory, over stand-ins for the CUDA driver and NCCL."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from perf_runs import DEADLINE, ON_DEVICE, ROOT, STAND_INS, WITH_GPU, all_right

QUICK = "-n 2 -w 0"
SMALL = f"-b 4K -e 4K {QUICK}"
OLD_NCCL = {"LD_LIBRARY_PATH": f"{STAND_INS}/old:{WITH_GPU}", "STAND_IN_VERSION": 21806}
MIB = 1 << 20


def test_a_gpu_makes_nccl_the_default(perf):
    run = perf(f"all_reduce -g 2 {SMALL}", LD_LIBRARY_PATH=WITH_GPU, FAKE_CUDA="devices=3", NCCL_TESTS_DEVICE=1)
    assert run.rows and "nccl-library=22809" in run.out and "--via nccl: NCCL 2.28.9" in run.out
    assert re.findall(r"device  (\d) \[(\S+)\] Stand-in GPU", run.out) == [("1", "0000:1c:00"), ("2", "0000:1d:00")]
    assert "--via engine" in perf(f"all_reduce {SMALL}", LD_LIBRARY_PATH=WITH_GPU, FAKE_CUDA="devices=0").out


@pytest.mark.parametrize(
    ("flags", "path", "starts_cuda"),
    [
        ("--via engine", "engine: the C API, on host memory", False),
        ("--buffers host", "engine: the C API, on host memory", False),
        ("--buffers device", "nccl: ", True),
        (f"--via {ON_DEVICE}", "engine: the C API, on device memory", True),
    ],
)
def test_the_flags_choose_the_path_where_there_is_a_gpu(perf, flags, path, starts_cuda):
    run = perf(f"all_reduce {SMALL} {flags}", LD_LIBRARY_PATH=WITH_GPU, FAKE_CUDA="trace=cuInit")
    assert run.rows and f"--via {path}" in run.out and bool(run.notes("cuInit")) == starts_cuda


@pytest.mark.parametrize("name", ["all_reduce", "hypercube"])
@pytest.mark.parametrize(("flags", "wait"), [("-y 1", "host"), ("-z 2", "stream"), ("-y 1 -z 1", "stream")])
def test_the_engine_takes_either_stream_and_either_way_of_waiting(perf, name, flags, wait):
    variables = {"SENNIT_GPU_WAIT": wait, "CUDA_MODULE_LOADING": "EAGER"}
    run = perf(f"{name} --ranks 2 --via {ON_DEVICE} -b 1K -e 1M -f 32 {QUICK} {flags}", **variables)
    assert all_right(run, name) and "processes share GPUs" in run.out and "# Note" not in run.out


def test_the_engine_reduces_device_buffers_with_its_kernels(perf):
    run = perf(f"all_reduce --ranks 2 --via {ON_DEVICE} -b 1M -e 1M {QUICK} -M 1", FAKE_CUDA="trace=cuLaunchKernel")
    assert run.rows and run.notes("cuLaunchKernel") and "User-Allocated 2.00 MB" in run.out


@pytest.mark.parametrize("flags", ["-R 1", "-G 3", "-x 1", "-D 1 -R 2"])
def test_nccls_own_flags_have_no_effect_on_the_engine(perf, flags):
    run = perf(f"all_reduce --via {ON_DEVICE} {SMALL} {flags}")
    assert run.rows and f"# Note: {flags[:4]} has no effect with --via engine: it is for NCCL" in run.lines


@pytest.mark.parametrize(
    ("flags", "variables", "status", "word"),
    [
        ("", {"LD_LIBRARY_PATH": ""}, 2, "need no GPU for host memory"),
        ("", {"FAKE_CUDA": "fail=cuMemAlloc:2"}, 2, "out of memory"),
        ("-g 2", {}, 5, "2 requested but only 1"),
        ("--ranks 2", {"FAKE_CUDA": "fail=cuLaunchKernel:719:3"}, 3, "cuLaunchKernel"),
    ],
)
def test_failures_of_the_engine_on_a_gpu(perf, flags, variables, status, word):
    perf(f"all_reduce --via {ON_DEVICE} {SMALL} {flags}", **variables).fails(status, word)


@pytest.mark.parametrize(("gpus", "devices", "shared"), [(1, "000", True), (2, "010", True), (3, "012", False)])
def test_local_ranks_share_gpus_as_separate_nodes(perf, gpus, devices, shared):
    run = perf(f"all_reduce --ranks 3 --via nccl {SMALL}", FAKE_CUDA=f"devices={gpus}", NCCL_HOSTID="same")
    assert run.rows and "".join(re.findall(r"device  (\d)", run.out)) == devices
    assert ("each as a node of its own" in run.out) == shared


@pytest.mark.parametrize(
    ("flags", "event", "notes"),
    [
        ("-R 1", "ncclComm(?:Der|R)egister", [[]] * 8),
        ("-R 2", "ncclCommWindow(?:Der|R)egister", [[]] * 8),
        ("", "config", [["-", "1", "-"]] * 2),
        ("-x 1", "config", [["1", "1", "-"]] * 2),
        ("-y 0", "cuStreamCreateWithPriority", [[]] * 2),
        ("-y 1", "cuStreamCreateWithPriority", []),
        ("-p 0", "joining", [["2"]]),
        ("-p 1", "joining", [["1"]] * 2),
        ("-G 3 -n 5 -c 0", "cuGraphLaunch", [[]] * 12),
        ("-G 3 -n 5 -c 0", "kernel", [[]] * 4 * (1 + 3 * 5)),
        ("-G 1 -n 1 -I 1 -z 3", "cuGraphLaunch", [[]] * 8),
    ],
)
def test_gpu_flags_reach_the_libraries(perf, flags, event, notes):
    run = perf(f"all_reduce --via nccl -t 2 {SMALL} {flags}", FAKE_CUDA=f"devices=2,trace={event}", STAND_IN_NOTES=1)
    assert run.rows and run.notes(event) == notes


def test_sendrecv_tells_nccl_that_it_has_two_peers(perf):
    assert perf(f"sendrecv --via nccl {SMALL}", STAND_IN_NOTES=1).notes("config") == [["-", "1", "2"]]


def test_gpu_memory_is_reported_and_limits_the_size(perf):
    run = perf(f"all_reduce --via nccl -b 1M -e 1G -f 2 -M 1 {QUICK}", FAKE_CUDA=f"memory={8 * MIB}")
    assert "# Reducing maxBytes to 2097152 due to memory limitation" in run.lines
    assert [row.size for row in run.rows] == [MIB, 2 * MIB]
    usage = "Initialization 0.00 B | User-Allocated 4.00 MB | Collective 0.00 B | Total  4.00 MB"
    assert run.lines[-3] == f"# GPU memory usage     : {usage}"


@pytest.mark.parametrize("name", ["gather", "scatter", "alltoall"])
def test_an_old_nccl_exchanges_by_messages_and_has_no_float8(perf, name):
    run = perf(f"{name} --ranks 3 --via nccl -d all -r 1 {SMALL}", **OLD_NCCL)
    assert all_right(run, name) and len(run.rows) == 10 and "left out" in run.out


@pytest.mark.parametrize(
    ("flags", "variables", "status", "word"),
    [
        ("", {"LD_LIBRARY_PATH": ""}, 2, "--via engine"),
        ("", {"FAKE_CUDA": "devices=0"}, 2, "no CUDA-capable device"),
        ("", OLD_NCCL | {"FAKE_CUDA": "fail=cuMemAlloc:2"}, 2, "out of memory"),
        ("-I 1", {"FAKE_CUDA": "fail=cuEventRecord:700:1"}, 2, "cuEventRecord failed"),
        ("", {"STAND_IN_FAULT": "async"}, 3, "NCCL error 6"),
        ("-g 2", {}, 5, "2 requested but only 1"),
        ("-D 1 -R 2", {}, 5, "-D"),
        ("-R 2", OLD_NCCL, 5, "NCCL 2.27"),
        ("-d f8e4m3", {"FAKE_CUDA": "compute=80"}, 5, "compute capability"),
        ("-G 1 -y 1", {}, 6, "default stream"),
    ],
)
def test_gpu_failures(perf, flags, variables, status, word):
    perf(f"all_reduce --via nccl {SMALL} {flags}", **variables).fails(status, word)


def cuda_headers():
    nvcc = shutil.which("nvcc")
    home = Path(os.environ.get("CUDA_HOME") or (Path(nvcc).resolve().parents[1] if nvcc else "/usr/local/cuda"))
    return home / "include"


def nccl_headers():
    """One of each version that is installed, PyTorch's included. Some fields are only in the later ones."""
    wheels = [Path(folder, "nvidia/nccl/include") for folder in sys.path]
    folders = [cuda_headers(), Path("/usr/include"), Path("/usr/local/include"), *wheels]
    headers = [folder / "nccl.h" for folder in folders if (folder / "nccl.h").exists()]
    return {int(re.findall(r"#define NCCL_VERSION_CODE (\d+)", header.read_text())[0]): header for header in headers}


@pytest.mark.parametrize("version", nccl_headers())
def test_declarations_match_the_real_headers(version):
    if not (cuda_headers() / "cuda.h").exists():
        pytest.skip("CUDA's headers are absent")
    if version < 22800:
        pytest.skip("NCCL's header is older than 2.28")
    source = Path(__file__).with_name("declarations.cxx")
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{cuda_headers()}"]
    # Its include guard keeps out the nccl.h that the search would find.
    subprocess.run([*command, "-include", nccl_headers()[version], source], check=True, timeout=DEADLINE)
