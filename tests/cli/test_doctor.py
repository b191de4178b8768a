"""`sennit doctor`, on hosts whose RDMA ports and GPU driver are fakes."""

import contextlib
import json
import resource
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sennit_command import BUILD, FAKE_VERBS, GPU_DIRECT, SENNIT, execute, finish, start

ON_RDMA_HOST = [Path(__file__).parents[1] / "rig/with-rdma-port"]
NO_NAMESPACES = 77
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "SENNIT_TIMEOUT": "120"}
HOST = socket.gethostname()
OF_THE_MACHINE = ("/dev/shm", "descriptors", "NCCL version")


def examine(variables, under=(), **options):
    """The report on one host, whose `ok` agrees with the exit status."""
    done = execute([*under, SENNIT, "doctor", "--json"], LOOPBACK | variables, **options)
    if done.returncode == NO_NAMESPACES:
        pytest.skip("namespaces are not permitted")
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if report["ok"] else 1, "")
    (host,) = report["hosts"]
    return host | {"ok": report["ok"], "findings": host["findings"] + report["findings"]}


def about(subject, report):
    return [
        (one["level"], f"{one['found']} / {one['cure']}") for one in report["findings"] if one["subject"] == subject
    ]


def assert_finding(report, subject, level, *phrases):
    findings = about(subject, report)
    assert any(found == level and all(phrase in words for phrase in phrases) for found, words in findings), findings


@contextlib.contextmanager
def job_of(ranks):
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield LOOPBACK | {"WORLD_SIZE": str(ranks), "SENNIT_RENDEZVOUS": f"127.0.0.1:{reservation.getsockname()[1]}"}


def launch(hosts, *flags):
    """A rank for each set of variables. Returns rank 0's output and the status that all ranks share."""
    with job_of(len(hosts)) as job:
        ranks = [start([SENNIT, "doctor", *flags], job | {"RANK": str(rank)} | own) for rank, own in enumerate(hosts)]
        first, *others = [finish(rank) for rank in ranks]
    assert [(other.returncode, other.stdout) for other in others] == [(first.returncode, "")] * len(others)
    return first.stdout, first.returncode


def test_a_host_without_rdma_is_healthy_and_says_why_it_has_none():
    report = examine({})
    assert {one["level"] for one in report["findings"] if one["subject"] not in OF_THE_MACHINE} == {"ok"}
    assert_finding(report, "RDMA", "ok", "NCCL_IB_DISABLE")
    assert (report["gpu_direct"], report["collnet_devices"]) == (False, 1)


def test_ports_are_listed_with_their_addresses():
    report = examine(FAKE_VERBS)
    assert_finding(report, "RDMA", "ok", "fake0:1", "RoCE", "100000 Mb/s", "GID 3 (192.0.2.1, v2)")
    assert_finding(report, "RDMA", "ok", "fake1:1", "192.0.2.2")
    assert_finding(report, "GPUDirect", "ok", "not offered", "NVIDIA's driver")
    assert len(about("registration cache", report)) == 1
    assert_finding(examine(FAKE_VERBS | {"FAKE_VERBS": "infiniband"}), "RDMA", "ok", "InfiniBand, LID 1")


def test_a_missing_port_is_an_error_only_where_verbs_is_demanded():
    down = FAKE_VERBS | {"FAKE_VERBS": "down"}
    assert examine(down)["ok"]
    report = examine(down | {"SENNIT_TRANSPORT": "verbs"})
    assert not report["ok"]
    assert_finding(report, "RDMA", "error", "fake0:1 is down", "SENNIT_TRANSPORT=verbs")


def test_a_port_that_only_nccl_can_use_is_a_warning():
    report = examine({"NCCL_IB_DISABLE": None}, under=ON_RDMA_HOST)
    assert_finding(report, "RDMA", "warning", "fake0 is active, but no port is usable")
    assert_finding(report, "NCCL", "warning", "steps aside")
    assert not report["sennit_is_net"]


def test_a_limit_on_locked_memory_matters_only_with_rdma():
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))}
    assert_finding(examine(FAKE_VERBS, **limited), "locked memory", "warning", "64 KiB", "memlock=-1")
    assert_finding(examine({}, **limited), "locked memory", "ok", "64 KiB")


@pytest.mark.parametrize(
    ("variables", "gpu_direct", "devices", "finding"),
    [
        ({}, True, 0, ("CollNet", "ok", "would turn GPUDirect off")),
        ({"NCCL_COLLNET_ENABLE": "1"}, True, 0, ("CollNet", "warning", "no effect")),
        ({"SENNIT_COLLNET": "on", "SENNIT_NCCL_DEVICES": "4"}, False, 4, ("GPUDirect", "warning", "given up")),
        ({"NCCL_NET_GDR_LEVEL": "LOC"}, False, 1, ("GPUDirect", "ok", "NCCL_NET_GDR_LEVEL")),
    ],
    ids=str,
)
def test_the_choice_between_gpu_direct_and_collnet_is_shown(variables, gpu_direct, devices, finding):
    report = examine(GPU_DIRECT | variables)
    assert (report["gpu_direct"], report["collnet_devices"]) == (gpu_direct, devices)
    assert_finding(report, *finding)


def test_an_interface_that_does_not_exist_is_one_error():
    (finding,) = [one for one in examine({"NCCL_SOCKET_IFNAME": "nosuch"})["findings"] if one["level"] == "error"]
    assert finding["subject"] == "interfaces" and "nosuch" in finding["found"]


def test_few_descriptors_are_a_warning():
    def limited(soft, hard):
        return examine({}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard)))

    assert_finding(limited(1024, 1024), "descriptors", "ok", "up to 1024")
    assert_finding(limited(100, 1024), "descriptors", "warning", "up to 100", "ulimit -n 1024")
    assert_finding(limited(100, 100), "descriptors", "warning", "limits.conf")


def nccl_of_version(folder, code):
    folder.mkdir(parents=True)
    source = f'extern "C" int ncclGetVersion(int* code) {{ *code = {code}; return 0; }}'
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-Wl,-soname,libnccl.so.2", "-o", folder / "libnccl.so.2"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


@pytest.mark.parametrize(
    ("code", "level", "words"),
    [
        (2804, "warning", "2.8.4 in {} knows none"),
        (21212, "warning", "2.12.12 in {} knows none"),
        (21805, "ok", "2.18.5 in {} takes sennit's net table v6"),
        (22907, "ok", "2.29.7 in {} takes sennit's net table v11"),
    ],
)
def test_the_nccl_of_the_loader_and_that_of_python_are_both_shown(tmp_path, code, level, words):
    system = nccl_of_version(tmp_path / "system", code)
    wheel = nccl_of_version(tmp_path / "venv/lib/python3.12/site-packages/nvidia/nccl/lib", 23203)
    (tmp_path / "venv/bin").mkdir()
    (tmp_path / "venv/bin/python3").touch()
    report = examine({"LD_LIBRARY_PATH": str(system), "PATH": f"{tmp_path}/empty:{tmp_path}/venv/bin"})
    assert_finding(report, "NCCL version", level, words.format(system / "libnccl.so.2"))
    assert_finding(report, "NCCL version", "ok", f"2.32.3 in {wheel}/libnccl.so.2 takes sennit's net table v12")


@pytest.mark.parametrize("variable", ["NCCL_NET_PLUGIN", "NCCL_ENV_PLUGIN"])
def test_a_plugin_that_would_not_load_is_an_error(tmp_path, variable):
    (tmp_path / "sennit.so").write_text("no library " * 100)
    assert_finding(examine({variable: "sennit"}), "plugin", "error", "No such file", "LD_LIBRARY_PATH")
    assert_finding(examine({variable: f"{tmp_path}/sennit.so"}), "plugin", "error", "invalid ELF header")
    found = examine({variable: "sennit", "LD_LIBRARY_PATH": str(BUILD / "lib")})
    assert_finding(found, "plugin", "ok", f"loads {BUILD}/lib/libnccl-net-sennit.so")


def test_nccl_conf_counts(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_IB_HCA=fake1\n")
    report = examine(FAKE_VERBS | {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")})
    assert [words.split()[0] for _, words in about("RDMA", report)] == ["fake1:1"]


def test_a_bad_setting_is_one_error_and_stays_text():
    done = execute([SENNIT, "doctor"], LOOPBACK | FAKE_VERBS | {"SENNIT_COLLNET": "\x1b[2J"})
    assert done.returncode == 1
    assert [line for line in done.stdout.splitlines() if line.startswith("error")] == [
        r"error    settings: SENNIT_COLLNET='\x1b[2J' is not valid; use auto, on or off"
    ]
    assert "ok       RDMA: fake0:1" in done.stdout


def test_what_keeps_the_library_from_starting_is_an_error(tmp_path):
    assert_finding(examine({"NCCL_SOCKET_IFNAME": "no-such-nic7"}), "interfaces", "error", "no-such-nic7")
    done = execute([shutil.copy(SENNIT, tmp_path), "doctor"])
    assert done.returncode == 1
    assert "libnccl-net-sennit.so is missing" in done.stdout


def test_hosts_that_differ_in_collnet_are_named_with_the_cure():
    output, status = launch([GPU_DIRECT, GPU_DIRECT, FAKE_VERBS])
    assert status == 1
    assert f"from NCCL 2.30 a job fails to start: 0 on {HOST} (rank 0); 1 on {HOST} (rank 2)\n" in output
    assert "to do: set SENNIT_COLLNET=off on every host" in output


@pytest.mark.parametrize(
    ("cure", "level"),
    [
        ({"SENNIT_COLLNET": "off"}, "ok"),
        ({"SENNIT_COLLNET": "on"}, "ok"),
        ({"NCCL_IGNORE_COLLNET_MISMATCH": "1"}, "warning"),
    ],
    ids=str,
)
def test_each_cure_works(cure, level):
    output, status = launch([GPU_DIRECT | cure, FAKE_VERBS | cure], "--json")
    assert status == 0
    assert_finding(json.loads(output), "hosts", level, "number of CollNet devices")


def test_gpu_direct_beside_a_host_without_rdma_is_an_error_until_it_is_given_up():
    def compare(cure):
        return launch([GPU_DIRECT | cure, GPU_DIRECT | cure | {"FAKE_VERBS": "down"}], "--json")

    output, status = compare({"SENNIT_COLLNET": "off"})
    assert status == 1
    assert_finding(json.loads(output), "hosts", "error", f"missing on {HOST} (rank 1)", "SENNIT_COLLNET=on")
    assert compare({"SENNIT_COLLNET": "on"})[1] == compare({"NCCL_NET_GDR_LEVEL": "LOC"})[1] == 0


def test_hosts_that_differ_in_a_setting_get_another_cure():
    output, status = launch([{}, {"SENNIT_NCCL_DEVICES": "2"}], "--json")
    assert status == 1
    assert_finding(json.loads(output), "hosts", "error", f"2 on {HOST} (rank 1)", "SENNIT_NCCL_DEVICES")


def test_a_host_whose_rdma_is_broken_is_still_heard():
    verbs = FAKE_VERBS | {"SENNIT_TRANSPORT": "verbs"}
    output, status = launch([verbs, verbs | {"FAKE_VERBS": "none"}], "--json")
    assert status == 1
    assert_finding(json.loads(output)["hosts"][1], "RDMA", "error", "no port is usable")


ANNOUNCES_TOO_MUCH = """
import ctypes, sys
sennit, group, uint64 = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_uint64
assert sennit.sennit_init_from_environment(ctypes.byref(group)) == 0
sennit.sennit_all_gather(group, ctypes.byref(uint64(2**64 - 1)), (uint64 * 2)(), uint64(1), 5, 0, None)
"""


def test_a_rank_that_announces_an_endless_report_is_named():
    with job_of(2) as job:
        other = start([sys.executable, "-c", ANNOUNCES_TOO_MUCH, BUILD / "lib/libsennit.so"], job | {"RANK": "1"})
        report = examine(job | {"RANK": "0"})
        finish(other)
    assert_finding(report, "start-up", "error", f"rank 1 announces a report of {2**64 - 1} bytes")
