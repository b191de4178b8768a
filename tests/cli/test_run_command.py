"""`sennit run` as a command: its flags, NCCL's variables, and how it hands over to the program."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from sennit_command import (
    BUILD,
    FAKE_VERBS,
    GPU_DIRECT,
    SENNIT,
    copy_of_the_build,
    execute,
    finish,
    sennit_run,
    start,
    succeeded,
)

LIB = str(BUILD / "lib")
NET = {"NCCL_NET_PLUGIN": "sennit", "NCCL_NET_PLUGIN_REF_COUNT": "1", "NCCL_NET": "sennit"}
EVERYTHING = NET | {"NCCL_TUNER_PLUGIN": "sennit", "NCCL_COLLNET_ENABLE": "1"}
NO_NAMESPACES = 77
ON_RDMA_HOST = [Path(__file__).parents[1] / "rig/with-rdma-port"]

pytestmark = pytest.mark.skipif(
    Path("/etc/nccl.conf").exists() or "libnccl-" in subprocess.getoutput("/sbin/ldconfig -p"),
    reason="this machine has NCCL settings or plugins of its own, which sennit run would respect",
)


class Seen:
    """What the program finds in its environment, and what `sennit run` said."""

    def __init__(self, *flags, variables=None, under=()):
        done = execute([*under, SENNIT, "run", *flags, "--", "env", "-0"], variables)
        if done.returncode == NO_NAMESPACES:
            pytest.skip("namespaces are not permitted")
        self.all = dict(entry.split("=", 1) for entry in succeeded(done).stdout.split("\0") if entry)
        self.name = self.all.pop("_SENNIT_RUN")
        self.said = done.stderr
        self.nccl = {name: value for name, value in self.all.items() if name in EVERYTHING}


@pytest.fixture(scope="module")
def vendor_plugin(tmp_path_factory):
    """A library that would show if it were loaded."""
    library = tmp_path_factory.mktemp("vendor") / "plugin.so"
    source = "void _exit(int); __attribute__((constructor)) static void loaded(void) { _exit(99); }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return library


def test_by_default_nccl_gets_everything_and_one_line_says_so():
    seen = Seen(variables={"LD_LIBRARY_PATH": "/mine::/yours"})
    assert seen.nccl == EVERYTHING
    assert seen.all["LD_LIBRARY_PATH"] == f"{LIB}:/mine::/yours"
    assert seen.said == (
        "sennit run: NCCL gets sennit's net, tuner and CollNet; PyTorch gets sennit for gloo, with overlap on CPU\n"
    )


def test_an_empty_search_path_does_not_gain_the_working_folder():
    seen = Seen(variables={"LD_LIBRARY_PATH": "", "PYTHONPATH": ""})
    assert seen.all["LD_LIBRARY_PATH"] == LIB
    assert ":" not in seen.all["PYTHONPATH"]


@pytest.mark.parametrize(
    ("flag", "changes", "words"),
    [
        ("--no-collnet", {"NCCL_COLLNET_ENABLE": "0"}, "net and tuner;"),
        ("--no-backend", {"SENNIT_SERVE_GLOO": "0"}, "keeps Gloo, with overlap"),
        ("--no-overlap", {"SENNIT_OVERLAP": "off"}, "without overlap"),
        ("--overlap-cuda", {"SENNIT_OVERLAP": "on"}, "on CPU and GPU"),
        ("--verify", {"SENNIT_VERIFY": "8"}, "verified for 8 steps"),
        ("--verify=1", {"SENNIT_VERIFY": "1"}, "verified for 1 step\n"),
    ],
)
def test_a_flag_changes_its_part_and_goes_before_the_environment(flag, changes, words):
    given = {"NCCL_COLLNET_ENABLE": "1", "SENNIT_SERVE_GLOO": "1", "SENNIT_OVERLAP": "cpu", "SENNIT_VERIFY": "0"}
    seen = Seen(flag, variables=given)
    assert seen.all == Seen(variables=given).all | changes
    assert words in seen.said


def test_each_run_has_a_name_of_its_own_and_passes_on_what_was_declared():
    plain, declared = Seen(), Seen("--job=night run", "--weight=2.5", "--steps=900", variables={"SENNIT_JOB": "day"})
    assert plain.name != declared.name
    assert declared.all == plain.all | {
        "SENNIT_JOB": "night run",
        "SENNIT_JOB_WEIGHT": "2.5",
        "SENNIT_JOB_STEPS": "900",
    }
    refused = sennit_run("--weight=heavy", "true")
    assert refused.returncode == 125 and "'heavy' is not valid; use 0.001 to 1000" in refused.stderr


def test_with_every_part_off_only_the_flags_are_passed_on():
    plain = dict(entry.split("=", 1) for entry in execute(["env", "-0"]).stdout.split("\0") if entry)
    seen = Seen("--no-plugin", "--no-backend", "--no-overlap")
    assert seen.all == plain | {"SENNIT_SERVE_GLOO": "0", "SENNIT_OVERLAP": "off"}
    assert seen.said == "sennit run: NCCL is left as it is (--no-plugin); PyTorch is left as it is\n"


@pytest.mark.parametrize(
    "given",
    [
        {"NCCL_NET_PLUGIN": "ofi"},
        {"NCCL_NET_PLUGIN": "none"},
        {"NCCL_NET_PLUGIN": "/opt/sennit/libnccl-net-other.so"},
        {"NCCL_NET": "Socket"},
        {"NCCL_NET": "IB", "NCCL_NET_PLUGIN": "sennit"},
        {"NCCL_ENV_PLUGIN": "vendor"},
    ],
    ids=str,
)
@pytest.mark.parametrize("in_file", [False, True])
def test_another_net_is_left_alone(given, in_file, tmp_path):
    file = tmp_path / "nccl.conf"
    file.write_text("# NCCL_NET=sennit\n\n" + "".join(f"{name}={value}\n" for name, value in given.items()))
    seen = Seen(variables={"NCCL_CONF_FILE": str(file)} if in_file else given)
    assert seen.nccl == ({} if in_file else {name: given[name] for name in given.keys() & EVERYTHING.keys()})
    assert "LD_LIBRARY_PATH" not in seen.all
    assert "NCCL is left as it is ({}={}".format(*next(iter(given.items()))) in seen.said


@pytest.mark.parametrize("name", ["libnccl-net.so", "libnccl-env.so"])
def test_an_installed_plugin_is_replaced_only_on_request(name, vendor_plugin, tmp_path):
    shutil.copy(vendor_plugin, tmp_path / name)
    installed = {"LD_LIBRARY_PATH": str(tmp_path)}
    seen = Seen(variables=installed)
    assert seen.nccl == {}
    assert f"{name} is installed; NCCL_NET_PLUGIN=sennit overrides" in seen.said
    assert Seen(variables=installed | {"NCCL_NET_PLUGIN": "sennit"}).nccl == EVERYTHING
    assert Seen(variables=installed | {"NCCL_NET": "sennit"}).nccl == EVERYTHING


def test_another_tuner_stays_and_then_collnet_is_not_turned_on(vendor_plugin, tmp_path):
    assert Seen(variables={"NCCL_TUNER_PLUGIN": "vendor"}).nccl == NET | {"NCCL_TUNER_PLUGIN": "vendor"}
    shutil.copy(vendor_plugin, tmp_path / "libnccl-tuner.so")
    seen = Seen(variables={"LD_LIBRARY_PATH": str(tmp_path)})
    assert seen.nccl == NET
    assert "but not its tuner (libnccl-tuner.so is installed)" in seen.said


TRACE = {"SENNIT_TRACE": "trace.json"}
PROFILER = "NCCL_PROFILER_PLUGIN"


def test_the_profiler_is_named_only_for_a_trace():
    assert PROFILER not in Seen().all
    assert PROFILER not in Seen("--no-plugin", variables=TRACE).all
    assert PROFILER not in Seen("--no-plugin", variables=TRACE, under=[SENNIT, "run", "--"]).all
    seen = Seen(variables=TRACE)
    assert (seen.nccl, seen.all[PROFILER]) == (EVERYTHING, "sennit")
    assert "CollNet; NCCL's collectives are traced; PyTorch" in seen.said


def test_a_job_that_keeps_nccls_transport_is_traced_too():
    seen = Seen("--no-collnet", variables=TRACE | FAKE_VERBS)
    assert (seen.nccl, seen.all[PROFILER]) == ({}, "sennit")
    assert seen.all["LD_LIBRARY_PATH"].startswith(f"{LIB}:")


@pytest.mark.parametrize("kind", ["profiler", "net", "env"])
def test_a_plugin_that_may_bring_a_profiler_is_displaced_only_on_request(kind, vendor_plugin, tmp_path):
    variable = f"NCCL_{kind.upper()}_PLUGIN"
    shutil.copy(vendor_plugin, tmp_path / f"libnccl-{kind}.so")
    (tmp_path / "nccl.conf").write_text(f"{variable}=vendor\n")
    for given, reason in [
        ({variable: "vendor"}, f"{variable}=vendor"),
        ({"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}, f"{variable}=vendor"),
        ({"LD_LIBRARY_PATH": str(tmp_path)}, f"libnccl-{kind}.so is installed"),
    ]:
        seen = Seen(variables=TRACE | given)
        assert seen.all.get(PROFILER) == given.get(PROFILER)
        assert f"NCCL's profiler is left as it is ({reason}; {PROFILER}=sennit overrides)" in seen.said
        asked = Seen(variables=TRACE | given | {PROFILER: "sennit"})
        assert "are traced" in asked.said and asked.all["LD_LIBRARY_PATH"].startswith(LIB)

    switched_off = Seen(variables=TRACE | {variable: "none"})
    assert switched_off.all[PROFILER] == ("none" if kind == "profiler" else "sennit")


def test_the_users_own_values_stay(tmp_path):
    given = {"NCCL_COLLNET_ENABLE": "0", "NCCL_NET_PLUGIN": f"{LIB}/libnccl-net-sennit.so"}
    seen = Seen(variables=given)
    assert seen.nccl == EVERYTHING | given
    assert "CollNet" not in seen.said

    (tmp_path / "nccl.conf").write_text("NCCL_COLLNET_ENABLE=0\nNCCL_NET=IB\n")
    seen = Seen(variables={"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_NET": "sennit"})
    assert seen.nccl == NET | {"NCCL_TUNER_PLUGIN": "sennit"}


def test_sennit_is_not_demanded_where_another_net_may_be_meant():
    assert "NCCL_NET" not in Seen(variables={"NCCL_NET_PLUGIN": "sennit,ofi"}).nccl
    for launcher in (["srun"], ["/usr/bin/mpirun.openmpi"], ["time", "srun"]):
        planned = json.loads(succeeded(sennit_run("--dry-run", "--json", "--", *launcher, "train")).stdout)["set"]
        assert planned["NCCL_NET_PLUGIN"] == "sennit"
        assert "NCCL_NET" not in planned


@pytest.mark.parametrize(
    "command", ["torchrun train.py deepspeed", "./train --strategy deepspeed", "./train srun.yaml", "python3 -m a srun"]
)
def test_a_launchers_name_among_the_arguments_is_no_launcher(command):
    planned = json.loads(succeeded(sennit_run("--dry-run", "--json", "--", *command.split())).stdout)["set"]
    assert planned["NCCL_NET"] == "sennit"


@pytest.mark.parametrize("flags", [(), ("--verbs",)])
def test_a_host_with_rdma_that_sennit_cannot_use_keeps_it(flags):
    seen = Seen(*flags, variables={"NCCL_IB_DISABLE": None}, under=ON_RDMA_HOST)
    assert seen.nccl == {}
    assert "fake0 has an active RDMA port that sennit cannot use" in seen.said
    assert "PyTorch gets sennit" in seen.said


@pytest.mark.parametrize(
    "told", [{"SENNIT_TRANSPORT": "tcp"}, {"NCCL_NET": "sennit"}, {"NCCL_IB_DISABLE": "1"}, {"NCCL_IB_HCA": "^fake0"}]
)
def test_a_host_with_rdma_gets_sennit_when_told_to(told):
    assert Seen(variables={"NCCL_IB_DISABLE": None} | told, under=ON_RDMA_HOST).nccl == EVERYTHING


def test_verbs_replaces_nccls_transport_only_on_request():
    seen = Seen(variables=FAKE_VERBS)
    assert seen.nccl == {}
    assert "NCCL is left as it is (fake0 has an active RDMA port; --verbs overrides)" in seen.said

    told = [{"SENNIT_TRANSPORT": "verbs"}, {"NCCL_NET": "sennit"}, {"NCCL_NET_PLUGIN": "sennit"}]
    for seen in [Seen("--verbs", variables=FAKE_VERBS), *(Seen(variables=FAKE_VERBS | one) for one in told)]:
        assert seen.nccl == EVERYTHING
        assert "NCCL gets sennit's net (over verbs), tuner and CollNet;" in seen.said


@pytest.mark.parametrize(("flags", "opens_ports"), [((), False), (("--verbs",), True)])
def test_the_engine_takes_rdma_only_on_request(flags, opens_ports):
    variables = FAKE_VERBS | {"SENNIT_LOG": "info", "NCCL_SOCKET_IFNAME": "lo"}
    done = succeeded(sennit_run(*flags, "--", Path(SENNIT).with_name("all_reduce_example"), variables=variables))
    assert ("fake0:1" in done.stderr) == opens_ports


def test_the_ports_are_those_that_nccl_conf_selects(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_IB_HCA=fake1\n")
    assert "(fake1 has" in Seen(variables=FAKE_VERBS | {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}).said


def test_gpu_direct_goes_before_collnet_unless_the_user_says_otherwise():
    without_collnet = NET | {"NCCL_TUNER_PLUGIN": "sennit"}
    seen = Seen("--verbs", variables=GPU_DIRECT)
    assert seen.nccl == without_collnet
    assert "net (over verbs, with GPUDirect) and tuner;" in seen.said

    seen = Seen("--verbs", variables=GPU_DIRECT | {"SENNIT_COLLNET": "on"})
    assert seen.nccl == EVERYTHING
    assert "net (over verbs, giving up GPUDirect), tuner and CollNet;" in seen.said

    seen = Seen("--verbs", "--no-collnet", variables=GPU_DIRECT | {"SENNIT_COLLNET": "on"})
    assert seen.all["SENNIT_COLLNET"] == "off"
    assert "net (over verbs, with GPUDirect) and tuner;" in seen.said
    assert Seen(variables={"SENNIT_COLLNET": "off"}).nccl == without_collnet


def test_hosts_behind_a_launcher_keep_their_rdma_unless_verbs_is_asked_for():
    def planned(*flags, variables=None):
        return json.loads(succeeded(sennit_run(*flags, "--dry-run", "--json", "srun", variables=variables)).stdout)[
            "set"
        ]

    assert "_SENNIT_SPARE_RDMA" in planned()
    assert planned("--verbs").keys().isdisjoint({"_SENNIT_SPARE_RDMA", "NCCL_NET"})
    assert planned(variables={"SENNIT_TRANSPORT": "verbs"})["NCCL_NET"] == "sennit"
    assert "_SENNIT_SPARE_RDMA" not in Seen("--verbs", variables=planned()).all


def test_nesting_changes_nothing_more():
    given = {"PYTHONPATH": "/mine", "LD_LIBRARY_PATH": "/mine"}
    assert Seen(variables=given, under=[SENNIT, "run", "--"]).all == Seen(variables=given).all


def test_an_inner_run_decides_for_its_own_host_and_flags():
    outer = [SENNIT, "run", "--"]
    assert Seen(under=[*outer, "env", "-u", "NCCL_IB_DISABLE", *ON_RDMA_HOST]).nccl == {}
    assert Seen("--no-plugin", under=outer).nccl == {}
    assert Seen(under=[*outer, "env", "NCCL_COLLNET_ENABLE=0"]).nccl == EVERYTHING | {"NCCL_COLLNET_ENABLE": "0"}


def test_another_installations_start_up_is_dropped():
    seen = Seen(variables={"PYTHONPATH": "/old/python/sennit/_startup/site:/mine"})
    assert seen.all["PYTHONPATH"] == Seen().all["PYTHONPATH"] + ":/mine"


def test_a_dry_run_reports_what_a_real_one_does(tmp_path):
    real = Seen("--verify")
    report = json.loads(succeeded(sennit_run("--verify", "--dry-run", "--json", "touch", tmp_path / "ran")).stdout)
    assert not (tmp_path / "ran").exists()
    assert report["set"].items() <= real.all.items()
    assert report["set"].items() >= (EVERYTHING | {"SENNIT_VERIFY": "8"}).items()
    assert real.said == f"sennit run: {report['summary']}\n"
    lines = sennit_run("--verify", "--dry-run").stdout.splitlines()
    assert dict(line.split("=", 1) for line in lines) == report["set"]


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_program_gets_its_words_and_its_input_untouched(separator):
    words = ["--help", "--", "", "[a,b]", "two words", "$HOME", "--verify=3", "run"]
    command = [SENNIT, "run", *separator, "sh", "-c", 'printf "<%s>" "$@"; cat', "sh", *words]
    done = finish(start(command, stdin=subprocess.PIPE), "input")
    assert done.stdout == "".join(f"<{word}>" for word in words) + "input"


def test_the_exit_status_is_the_programs():
    assert sennit_run("--", "sh", "-c", "exit 37").returncode == 37
    assert sennit_run("--", "sh", "-c", "kill -KILL $$").returncode == -signal.SIGKILL


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_signal_reaches_the_program(name):
    process = start(
        [SENNIT, "run", "--", "sh", "-c", f"trap 'exit 41' {name}; echo ready; while :; do sleep .05; done"]
    )
    assert process.stdout.readline() == "ready\n"
    process.send_signal(getattr(signal, f"SIG{name}"))
    assert finish(process).returncode == 41


def test_a_program_that_cannot_start_is_named(tmp_path):
    (tmp_path / "train.py").touch()
    for program, status, words in [
        ("no-such\x1b[2J\nprogram", 127, r"'no-such\x1b[2J\x0aprogram': no such program is on PATH"),
        (tmp_path / "absent", 127, "No such file"),
        (tmp_path / "train.py", 126, "train.py': Permission denied"),
    ]:
        done = sennit_run("--", program, variables={"PATH": "/usr/bin"})
        assert done.returncode == status
        assert words in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ([], 2, "name a subcommand"),
        (["walk"], 2, "walk"),
        (["run"], 2, "name a command"),
        (["run", "--"], 2, "name a command"),
        (["run", "--fast", "echo"], 2, "--fast"),
        (["run", "--no-overlap", "--overlap-cuda", "echo"], 2, "excludes"),
        (["run", "--json", "echo"], 2, "--dry-run"),
        (["run", "--verify", "3", "--", "echo"], 2, "write --verify=3"),
        (["run", "--verify=-1", "echo"], 125, "SENNIT_VERIFY='-1' is not valid"),
    ],
)
def test_bad_usage_starts_nothing(words, status, complaint):
    done = execute([SENNIT, *words])
    assert (done.returncode, done.stdout) == (status, "")
    assert complaint in done.stderr


def test_a_bad_setting_is_refused_before_the_job_starts():
    done = sennit_run("--", "echo", variables={"SENNIT_PLAN": "best"})
    assert (done.returncode, done.stdout) == (125, "")
    assert "SENNIT_PLAN='best' is not valid; use auto" in done.stderr


def test_the_line_follows_the_log_setting():
    assert Seen(variables={"SENNIT_LOG": "off"}).said == ""


def test_a_link_to_the_command_works_and_a_lone_copy_says_why_not(tmp_path):
    (tmp_path / "link").symlink_to(SENNIT)
    assert f"LD_LIBRARY_PATH={LIB}\n" in execute([tmp_path / "link", "run", "--dry-run"]).stdout
    done = execute([shutil.copy(SENNIT, tmp_path), "run", "--", "echo"])
    assert (done.returncode, done.stdout) == (125, "")
    assert "libnccl-net-sennit.so is missing; run make" in done.stderr


def test_a_path_that_no_search_path_can_hold_is_refused(tmp_path):
    done = execute([copy_of_the_build(tmp_path / "a:b"), "run", "--", "echo"])
    assert (done.returncode, done.stdout) == (125, "")
    assert "LD_LIBRARY_PATH cannot hold" in done.stderr
