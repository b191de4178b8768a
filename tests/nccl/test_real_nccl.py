"""The installed NCCL loads sennit and runs checked collectives through it, on a CPU stand-in for the GPU.

NCCL falls back in silence, so each test sets NCCL_NET or reads from NCCL's log which net it used.
"""

import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = (ROOT / os.environ.get("BUILD", "build")).resolve()
LIBRARY = BUILD / "lib/libnccl-net-sennit.so"
RIG_SOURCE = ROOT / os.environ.get("NCCL_ON_CPU", "../shared/nccl-on-cpu")
FULL = "TEST_FULL" in os.environ
DEADLINE = 200
BAD_USAGE_OR_UNKNOWN_NCCL = 2
NO_NAMESPACES = 77

RANKS = [2, 3, 4, 8]
LARGE = "32M" if FULL else "3M"
LOADED = {"NCCL_NET_PLUGIN": "sennit"}
NET = LOADED | {"NCCL_NET": "sennit"}
COLLNET = NET | {"NCCL_COLLNET_ENABLE": "1"}
ENV_PLUGIN = {"NCCL_ENV_PLUGIN": "sennit"}
CHAIN = "CollNetChain/Simple"
DIRECT = "CollNetDirect/Simple"


@dataclass
class Run:
    status: int
    results: str
    log: str

    @property
    def algorithms(self) -> list[str]:
        """One per size, of a run in which every result was right."""
        assert self.status == 0, self.results + self.log[-6000:]
        rows = [line.split() for line in self.results.splitlines()]
        assert rows and all(row[-1] == "ok" for row in rows), self.results
        return [row[2] for row in rows]

    @property
    def families(self) -> list[str]:
        return [algorithm.split("/")[0] for algorithm in self.algorithms]

    @property
    def nets(self) -> set[str]:
        return set(re.findall(r"Using network (\w+)", self.log))


def cuda_home() -> Path:
    nvcc = shutil.which("nvcc")
    return Path(os.environ.get("CUDA_HOME") or (Path(nvcc).resolve().parents[1] if nvcc else "/usr/local/cuda"))


@pytest.fixture(scope="session")
def rig() -> Path:
    if not (RIG_SOURCE / "Makefile").exists():
        pytest.skip("the nccl-on-cpu rig is absent; NCCL_ON_CPU names its folder")
    cuda = cuda_home()
    if not (cuda / "include/cuda_runtime.h").exists():
        pytest.skip("CUDA's headers are absent")
    header = any((folder / "nccl.h").exists() for folder in (cuda / "include", Path("/usr/include")))
    if not header or not Path(os.environ.get("LIBNCCL") or cuda / "lib64/libnccl.so.2").exists():
        pytest.skip("NCCL is absent")
    assert LIBRARY.exists(), "run make first"
    out = BUILD / "nccl-on-cpu"
    subprocess.run(["make", "-s", "-j2", "-C", RIG_SOURCE, f"OUT={out}"], check=True, timeout=280)
    return out / "nccl-on-cpu"


@pytest.fixture
def nccl(rig):
    def run(variables: dict[str, str], arguments: str, under: tuple[str | Path, ...] = ()) -> Run:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SENNIT_"))}
        paths = os.pathsep.join(filter(None, [str(LIBRARY.parent), os.environ.get("LD_LIBRARY_PATH")]))
        base = {"LD_LIBRARY_PATH": paths, "NCCL_DEBUG": "INFO", "NCCL_CONF_FILE": os.devnull, "NCCL_IB_DISABLE": "1"}
        done = subprocess.run(
            [*under, rig, "--iters", "5" if FULL else "1", *arguments.split()],
            env=inherited | base | variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=DEADLINE,
        )
        if done.returncode == BAD_USAGE_OR_UNKNOWN_NCCL and "set LIBNCCL" in done.stderr:
            pytest.skip(done.stderr.strip())
        if under and done.returncode == NO_NAMESPACES:
            pytest.skip("namespaces are not permitted")
        return Run(done.returncode, done.stdout, done.stderr)

    return run


def transport_for(ranks: int) -> dict[str, str]:
    """The ranks share a machine. Half of the rank counts run over TCP, and the others choose for themselves."""
    return {"SENNIT_TRANSPORT": "tcp"} if ranks in (2, 4) else {}


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("algorithm", ["Ring", "Tree"])
def test_nccls_own_algorithms_run_over_the_net(nccl, algorithm, ranks):
    run = nccl(NET | transport_for(ranks) | {"NCCL_ALGO": algorithm}, f"--ranks {ranks} 4 1001 100K {LARGE}")
    assert run.families == [algorithm] * 4


@pytest.mark.parametrize("protocol", ["LL", "LL128", "Simple"])
@pytest.mark.parametrize("marked", ["1", "0"] if FULL else ["1"])
def test_every_protocol_runs_over_the_net(nccl, protocol, marked):
    forced = {"NCCL_ALGO": "Ring", "NCCL_PROTO": protocol, "NCCL_NET_OPTIONAL_RECV_COMPLETION": marked}
    run = nccl(NET | forced | {"SENNIT_TRANSPORT": "tcp"}, "--ranks 3 4 1001 2M")
    assert run.algorithms == [f"Ring/{protocol}"] * 3


@pytest.mark.parametrize("collective", ["allreduce", "allgather", "reducescatter"])
def test_net_and_tuner_alone_serve_a_collective(nccl, collective):
    run = nccl(LOADED, f"--ranks 3 --op {collective} 12 100K 1M")
    assert set(run.families) <= {"Ring", "Tree"}
    assert run.nets == {"sennit"}
    assert run.log.count("CollNet is off, because NCCL_COLLNET_ENABLE is not 1") == 3


@pytest.mark.parametrize("ranks", RANKS)
def test_the_tuner_sends_all_but_small_all_reduces_to_collnet(nccl, ranks):
    run = nccl(COLLNET | transport_for(ranks), f"--ranks {ranks} 4 2K 100001 1M {LARGE}")
    assert run.families[0] in ("Ring", "Tree")
    assert run.algorithms[1:] == [CHAIN] * 4
    assert "carried nothing" not in run.log


def test_the_choice_is_the_tuners_and_not_nccls(nccl):
    assert nccl(COLLNET | {"NCCL_TUNER_PLUGIN": "none"}, "--ranks 4 4").algorithms == [CHAIN]


REDUCTIONS = [("bfloat16", "avg"), ("int8", "max"), ("half", "sum"), ("uint64", "prod"), ("float64", "min")]


@pytest.mark.parametrize(("kind", "reduction"), REDUCTIONS if FULL else REDUCTIONS[:2])
def test_collnet_reduces_other_types(nccl, kind, reduction):
    assert nccl(COLLNET, f"--ranks 3 --type {kind} --redop {reduction} 100001 1M").algorithms == [CHAIN] * 2


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("collective", ["allgather", "reducescatter"])
def test_collnet_gathers_and_scatters(nccl, collective, ranks):
    forced = COLLNET | transport_for(ranks) | {"NCCL_ALGO": "CollNetDirect"}
    kind = "int8" if collective == "allgather" else "float32"
    run = nccl(forced, f"--ranks {ranks} --nvswitch --op {collective} --type {kind} 8 1001 100001 {LARGE}")
    assert run.algorithms == [DIRECT] * 4


@pytest.mark.parametrize("collective", ["allgather", "reducescatter"])
def test_the_tuner_sends_only_small_gathers_and_scatters_to_collnet(nccl, collective):
    assert nccl(COLLNET, f"--ranks 4 --nvswitch --op {collective} 32K 4M").families == ["CollNetDirect", "Ring"]


@pytest.mark.parametrize("ranks", RANKS)
def test_several_communicators_run_at_once(nccl, ranks):
    run = nccl(COLLNET | transport_for(ranks), f"--ranks {ranks} --comms 3 4 100K 2M")
    assert run.families[0] in ("Ring", "Tree")
    assert run.algorithms[1:] == [CHAIN] * 2
    assert run.log.count("is NCCL's net") == ranks


def test_several_devices_and_a_wide_window(nccl):
    run = nccl(COLLNET | {"SENNIT_NCCL_DEVICES": "4", "NCCL_MIN_NCHANNELS": "12"}, "--ranks 2 4 100K 8M")
    assert run.algorithms[1:] == [CHAIN] * 2
    assert "as 4 x " in run.log


def test_nccls_bootstrap_runs_over_the_net(nccl):
    assert nccl(COLLNET | {"NCCL_OOB_NET_ENABLE": "1"}, "--ranks 3 1M").algorithms == [CHAIN]


def test_the_profiler_loads(nccl):
    run = nccl(COLLNET | {"NCCL_PROFILER_PLUGIN": "sennit"}, "1M")
    assert run.algorithms == [CHAIN]
    assert re.search(r"PROFILER/Plugin: Loaded sennit", run.log)


RUNS = 6 if FULL else 2  # of each size


def rows_of(trace: Path, category: str) -> list[list[dict]]:
    rows: dict[tuple[int, int], list[dict]] = {}
    for event in json.loads(trace.read_text()):
        if event.get("cat") == category:
            rows.setdefault((event["pid"], event["tid"]), []).append(event)
    for row in rows.values():
        assert all(one["ts"] + one.get("dur", 0) <= after["ts"] for one, after in pairwise(row))
    return list(rows.values())


def test_the_trace_shows_each_collective_with_the_algorithm_that_ran(nccl, tmp_path):
    trace = tmp_path / "trace.json"
    run = nccl(COLLNET | {"SENNIT_TRACE": str(trace)}, "--ranks 3 --comms 2 4 1M")
    assert run.algorithms[1] == CHAIN
    small, large = (f"AllReduce {name.upper().replace('COLLNET', 'COLLNET_')}" for name in run.algorithms)

    def shown(category):
        rows = rows_of(trace, category)
        return [[(event["name"], event["args"]["sequence"], event["args"]["bytes"]) for event in row] for row in rows]

    launches = [(small, number, 4) if number < RUNS else (large, number, 1 << 20) for number in range(2 * RUNS)]
    assert shown("nccl_launch") == [launches] * 6
    assert [set(row) for row in shown("nccl_network")] == [set(launches[:RUNS])] * 6
    carried = [sum(call["args"]["bytes"] for call in row) for row in rows_of(trace, "collnet")]
    assert carried == [RUNS << 20] * 6


def test_sennit_run_traces_a_job_on_nccls_own_net(nccl, tmp_path):
    trace = tmp_path / "trace.json"
    variables = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""), "NCCL_NET": "Socket", "NCCL_PROTO": "Simple"}
    under = (BUILD / "bin/sennit", "run", "--")
    run = nccl(variables | {"SENNIT_TRACE": str(trace)}, "--op reducescatter --type half 1M", under=under)
    assert run.algorithms == ["Ring/Simple"]
    assert run.nets == {"Socket"}
    for category in ("nccl_launch", "nccl_network"):
        shown = [{(event["name"], event["args"]["bytes"]) for event in row} for row in rows_of(trace, category)]
        assert shown == [{("ReduceScatter RING/SIMPLE", 1 << 19)}] * 2


def test_a_trace_that_cannot_be_written_is_named_once_and_the_job_goes_on(nccl, tmp_path):
    run = nccl(NET | {"SENNIT_TRACE": f"{tmp_path}/missing/trace"}, "--comms 2 4")
    assert run.algorithms
    assert run.log.count("gets no further events from NCCL: cannot open it: No such file") == 2


@pytest.mark.parametrize("ranks", RANKS)
def test_the_env_plugin_alone_turns_everything_on(nccl, ranks):
    run = nccl({"NCCL_ENV_PLUGIN": str(LIBRARY), "LD_LIBRARY_PATH": ""}, f"--ranks {ranks} 4 1M")
    assert run.families[0] in ("Ring", "Tree")
    assert run.algorithms[1] == CHAIN
    assert run.nets == {"sennit"}


def test_nccl_finds_the_tables_through_the_names_that_are_installed(nccl):
    """There the env plugin and the tuner are not links, but empty libraries that need the real one."""
    run = nccl(ENV_PLUGIN | {"NCCL_TUNER_PLUGIN": "sennit", "LD_LIBRARY_PATH": str(BUILD / "release/lib")}, "4 1M")
    assert run.families[0] in ("Ring", "Tree")
    assert run.algorithms[1] == CHAIN
    assert run.nets == {"sennit"}


@pytest.mark.parametrize("named", [{"NCCL_NET": "Socket"}, {"NCCL_NET_PLUGIN": "none"}])
def test_the_env_plugin_leaves_a_named_net_alone(nccl, named):
    run = nccl(ENV_PLUGIN | named, "1M")
    assert run.families[0] in ("Ring", "Tree")
    assert run.nets == {"Socket"}


def test_the_tuner_yields_and_the_log_says_that_collnet_went_unused(nccl):
    run = nccl(COLLNET | {"NCCL_ALGO": "Ring"}, "1M")
    assert run.families == ["Ring"]
    assert "CollNet was enabled but carried nothing" in run.log


def test_the_log_says_when_nccl_does_not_offer_collnet(nccl):
    run = nccl(COLLNET | {"NCCL_COLLNET_NODE_THRESHOLD": "3"}, "1M 2M")
    assert set(run.families) <= {"Ring", "Tree"}
    assert run.log.count("NCCL does not offer it to 2 ranks on 2 nodes") == 2


@pytest.mark.parametrize("debug", ["VERSION", "WARN"])
def test_a_bad_setting_is_named_once_whatever_nccl_shows(nccl, debug):
    run = nccl(LOADED | {"SENNIT_TIMEOUT": "%s%n", "NCCL_DEBUG": debug}, "4")
    assert run.algorithms
    assert run.log.count("SENNIT_TIMEOUT='%s%n' is not valid") == 2


def test_a_bad_setting_fails_a_job_that_demands_sennit(nccl):
    run = nccl(NET | {"SENNIT_TRANSPORT": "pigeon"}, "4")
    assert run.status == 1
    assert "SENNIT_TRANSPORT='pigeon'" in run.log


def test_a_narrow_wire_rounds_sums_from_one_mebibyte(nccl):
    """The rig wants every bit of sums whose terms' magnitudes come to under 2^24, and names the first that differs."""
    run = nccl(COLLNET | {"SENNIT_WIRE": "bf16"}, "--ranks 3 100K 1023K 1M 3M")
    rows = [line.split() for line in run.results.splitlines()]
    assert [(row[2] == CHAIN, row[-1]) for row in rows] == [(False, "ok")] * 2 + [(True, "WRONG")] * 2, run.results
    assert "SENNIT_WIRE=bf16 is on" in run.log
    differences = [
        (float(got), float(wanted)) for got, wanted in re.findall(r"element \d+ is (\S+), not (\S+)", run.log)
    ]
    assert differences
    for got, wanted in differences:
        assert (math.frexp(got)[0] * 256).is_integer() and abs(got - wanted) <= 0.008 * 2**24


@pytest.mark.parametrize("flags", ["--redop max", "--type int32"])
def test_a_narrow_wire_leaves_other_reductions_exact(nccl, flags):
    assert nccl(COLLNET | {"SENNIT_WIRE": "bf16"}, f"--ranks 3 {flags} 1M").algorithms == [CHAIN]


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"NCCL_ALGO": "CollnetChain"}, "may round all-reduces under 1 MiB"),
        ({"SENNIT_COLLNET": "off"}, "changes nothing"),
    ],
)
def test_a_narrow_wire_warns_of_what_defeats_it(nccl, variables, warning):
    run = nccl(COLLNET | {"SENNIT_WIRE": "bf16"} | variables, "--type int32 4")
    assert run.algorithms
    assert run.log.count(f"SENNIT_WIRE=bf16 {warning}") == 2


@pytest.mark.parametrize(("name", "value"), [("SENNIT_DETERMINISTIC", "1"), ("SENNIT_WIRE", "bf16")])
def test_ranks_that_disagree_on_a_setting_all_lose_collnet(nccl, tmp_path, name, value):
    differ = ("sh", "-c", f'[ "$RANK" != 1 ] || export {name}={value}; exec "$@"', "sh")
    hosts = (ROOT / "tests/rig/hosts", "--count", "3", "--", *differ)
    run = nccl(COLLNET | {"NCCL_SOCKET_IFNAME": "eth"}, f"--id-file {tmp_path}/id 100K 1M", under=hosts)
    assert set(run.families) <= {"Ring", "Tree"}
    assert len(re.findall(rf"CollNet connect failed: .*{name}", run.log)) == 3


def test_collnet_hands_large_all_reduces_to_reduction_servers(nccl, tmp_path):
    hosts = (ROOT / "tests/rig/hosts", "--count", "6", "--", ROOT / "tests/rig/with-servers", "3")
    variables = {"NCCL_SOCKET_IFNAME": "eth", "SENNIT_LOG": "info", "PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
    run = nccl(COLLNET | variables, f"--id-file {tmp_path}/id 4K 8M", under=hosts)
    assert run.algorithms == [CHAIN] * 6
    assert len(re.findall(r"no longer serving a group of 10.77.0.1, after [1-9]", run.log)) >= 3
    assert "carrying on without" not in run.log


def test_hosts_with_different_nics_agree(nccl, tmp_path):
    setup = '[ "$RANK" = 0 ] || ip link delete eth1'
    hosts = (ROOT / "tests/rig/hosts", "--count", "3", "--nics", "2", "--setup", setup, "--")
    run = nccl(COLLNET | {"NCCL_SOCKET_IFNAME": "eth"}, f"--id-file {tmp_path}/id 4 2M", under=hosts)
    assert run.algorithms.count(CHAIN) == 3
    assert run.log.count("on eth0, eth1, as 1 x") == 1
    assert run.log.count("on eth0, as 1 x") == 2


@pytest.mark.parametrize(("flags", "collnet"), [((), True), (("--no-collnet",), False)])
def test_sennit_run_is_all_that_a_program_needs(nccl, flags, collnet):
    variables = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    run = nccl(variables, "1M", under=(BUILD / "bin/sennit", "run", *flags, "--"))
    assert run.nets == {"sennit"}
    assert (run.algorithms == [CHAIN]) == collnet


def test_a_library_that_does_not_load_fails_the_job_under_sennit_run_but_not_by_itself(nccl, tmp_path):
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib" / LIBRARY.name).write_text("not a library")
    variables = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    command = (shutil.copy(BUILD / "bin/sennit", tmp_path / "bin"), "run", "--no-backend", "--no-overlap", "--")
    run = nccl(variables, "1K", under=command)
    assert run.status != 0 and run.nets == set()
    assert nccl(variables, "1K", under=(*command, "env", "--unset=NCCL_NET")).nets == {"Socket"}


ON_RDMA_HOST = (str(ROOT / "tests/rig/with-rdma-port"),)


@pytest.mark.parametrize("loaded", [LOADED, ENV_PLUGIN])
def test_sennit_steps_aside_for_rdma_with_one_warning(nccl, loaded):
    run = nccl(loaded | {"NCCL_IB_DISABLE": "0"}, "1M", under=ON_RDMA_HOST)
    assert run.families[0] in ("Ring", "Tree")
    assert run.nets and "sennit" not in run.nets
    assert run.log.count("active RDMA port (fake0)") == 2


@pytest.mark.parametrize("told", [{"SENNIT_TRANSPORT": "tcp"}, {"NCCL_NET": "sennit"}, {"NCCL_IB_DISABLE": "1"}])
def test_sennit_stays_on_an_rdma_host_when_told_to(nccl, told):
    run = nccl(ENV_PLUGIN | {"NCCL_IB_DISABLE": "0"} | told, "1M", under=ON_RDMA_HOST)
    assert run.algorithms == [CHAIN]
    assert run.nets == {"sennit"}


@pytest.mark.parametrize("loaded", [LOADED, ENV_PLUGIN, NET])
def test_a_job_that_demands_verbs_fails_without_a_port(nccl, loaded):
    run = nccl(loaded | {"SENNIT_TRANSPORT": "verbs"}, "4")
    assert run.status == 1
    assert "has no usable RDMA port" in run.log
    assert run.nets <= {"sennit"}


def test_nccl_goes_on_without_a_collnet_that_is_left_out(nccl):
    run = nccl(COLLNET | {"SENNIT_COLLNET": "off"}, "--comms 2 4 1M")
    assert set(run.families) <= {"Ring", "Tree"}
    assert len(re.findall(r"WARN .*CollNet is left out, because SENNIT_COLLNET=off", run.log)) == 2


LOAD_PEER_MEMORY = (
    "mount -t tmpfs tmpfs /sys/module; mkdir /sys/module/nvidia_peermem; : >/sys/module/nvidia_peermem/version"
)


@pytest.mark.parametrize(
    ("peer_memory", "collnet", "verdicts"),
    [
        (True, "auto", {("Enabled", "sennit0"), ("Enabled", "sennit1")}),
        (True, "on", {("Disabled", "sennit0")}),
        # The ports take dma-buf alone, which the rig's CUDA lacks.
        (False, "auto", {("Disabled", "sennit0"), ("Disabled", "sennit1")}),
    ],
)
def test_nccl_finds_gpu_direct_where_sennit_offers_it(nccl, tmp_path, peer_memory, collnet, verdicts):
    """Only the first host has ports, since the fake's reach no other process. So the bytes go over TCP."""
    fakes = f"{BUILD}/lib:{BUILD}/tests/fake-verbs:{BUILD}/tests/fake-cuda"
    first = f"export NCCL_IB_DISABLE=0 NCCL_DEBUG_SUBSYS=INIT,NET; {LOAD_PEER_MEMORY if peer_memory else ':'}"
    setup = ("unshare", "-m", "sh", "-ec", f'if [ "$RANK" = 0 ]; then {first}; fi; exec "$@"', "sh")
    variables = {
        "LD_LIBRARY_PATH": fakes,
        "NCCL_DEBUG_SUBSYS": "INIT",
        "NCCL_SOCKET_IFNAME": "eth",
        "NCCL_IGNORE_COLLNET_MISMATCH": "1",
        "SENNIT_COLLNET": collnet,
    }
    hosts = (ROOT / "tests/rig/hosts", "--count", "2", "--", *setup)
    run = nccl(ENV_PLUGIN | variables, f"--id-file {tmp_path}/id 4 2M", under=hosts)
    assert (CHAIN in run.algorithms) == (collnet == "on")
    assert run.nets == {"sennit"}
    assert set(re.findall(r"GPU Direct RDMA (\w+) for HCA \d '(sennit\d)'", run.log)) == verdicts


def test_sennit_run_outside_a_launcher_leaves_usable_rdma_to_nccl(nccl, tmp_path):
    (tmp_path / "srun").symlink_to(shutil.which("env"))
    launcher = (tmp_path / "srun", "NCCL_IB_DISABLE=0", f"LD_PRELOAD={BUILD}/tests/fake-verbs/libibverbs.so.1")
    run = nccl({}, "4", under=(BUILD / "bin/sennit", "run", "--", *launcher))
    assert run.status == 0
    assert run.nets and "sennit" not in run.nets
    assert "sennit run was not given --verbs" in run.log


def test_the_gpu_test_tells_from_nccls_log_what_was_used(nccl, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/gpu")
    from proof.nccl_log import LOGGING, NcclLog
    from proof.runner import StepFailedError

    def log_of(name, variables):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert nccl(LOGGING | variables, "--ranks 2 100K").algorithms
        return NcclLog(tmp_path / name)

    collnet = log_of("collnet", COLLNET)
    collnet.require_net("sennit")
    collnet.require_collnet()
    assert re.fullmatch(r"NCCL 2\.\S+ used sennit's net and CollNet, with ABI v\d+", collnet.summary())
    assert not collnet.collnet_has_gpu_buffers()

    net = log_of("net", NET | {"NCCL_PROTO": "LL128"})
    net.require_net("sennit")
    net.require_protocol("LL128")

    fallen_back = log_of("socket", {"NCCL_NET_PLUGIN": "absent"})
    fallen_back.require_net("Socket")
    for false_claim in (
        net.require_collnet,
        lambda: net.require_protocol("LL"),
        lambda: fallen_back.require_net("sennit"),
    ):
        with pytest.raises(StepFailedError):
            false_claim()
