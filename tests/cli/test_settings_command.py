"""`sennit settings`, and the warning about a variable that is no setting."""

import json
import re

import pytest
from sennit_command import BUILD, ROOT, SENNIT, execute, sennit_run, succeeded


def listing(variables=None, status=0):
    done = execute([SENNIT, "settings", "--json"], variables)
    assert done.returncode == status, done.stdout + done.stderr
    report = json.loads(done.stdout)
    return report | {"settings": {entry["name"]: entry for entry in report["settings"]}}


def test_it_lists_what_the_manual_does():
    rows = re.findall(r"^\| `(\w+)` \| (.*) \| (.*) \| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    listed = listing()["settings"].values()
    assert len(rows) > 30
    assert [(entry["name"], entry["values"], entry["default"], entry["meaning"]) for entry in listed] == rows


def test_each_value_has_its_origin(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_IB_TC=106\nNCCL_IB_SL=1\n")
    variables = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_IB_SL": "3", "SENNIT_LOG": " "}
    found = {name: (entry["value"], entry["origin"]) for name, entry in listing(variables)["settings"].items()}
    assert found["NCCL_IB_TC"] == ("106", "nccl.conf")
    assert found["NCCL_IB_SL"] == ("3", "environment")
    assert found["SENNIT_LOG"] == ("warn", "default")
    lines = succeeded(execute([SENNIT, "settings"], variables)).stdout.splitlines()
    assert {"NCCL_IB_TC: 106 (nccl.conf)", "NCCL_IB_SL: 3 (environment)", "SENNIT_LOG: warn (default)"} <= set(lines)


def test_a_secret_is_not_shown():
    variables = {"SENNIT_RENDEZVOUS_SECRET": "made-up-for-this-test", "SENNIT_RENDEZVOUS_SECRT": "made-up-and-mistyped"}
    assert listing(variables)["settings"]["SENNIT_RENDEZVOUS_SECRET"]["value"] == "hidden"
    for flags in ([], ["--json"]):
        done = succeeded(execute([SENNIT, "settings", *flags], variables))
        assert "made-up" not in done.stdout + done.stderr
    [error] = listing({"SENNIT_RENDEZVOUS_SECRET": "short"}, status=1)["errors"]
    assert "16 characters or more" in error and "short" not in error


def test_every_bad_value_is_named():
    report = listing({"SENNIT_TCP_STREAMS": "0", "SENNIT_LOG": "loud", "NCCL_IB_RETRY_CNT": "13"}, status=1)
    assert report["errors"] == [
        "SENNIT_LOG='loud' is not valid; use off, warn, info or debug",
        "SENNIT_TCP_STREAMS='0' is not valid; use 1 to 16",
    ]
    assert report["warnings"] == ["NCCL_IB_RETRY_CNT=13 is out of range and counts as 7"]


def test_values_that_contradict_each_other_are_an_error():
    [error] = listing({"SENNIT_DETERMINISTIC": "1", "SENNIT_ALGORITHM": "ring"}, status=1)["errors"]
    assert "unset one of them" in error


def test_outside_text_stays_text():
    variables = {"SENNIT_TRACE": 'a\n"b\x1b[2J\udcff', "SENNIT_\x1b[2J\n": "1"}
    assert listing(variables)["settings"]["SENNIT_TRACE"]["value"] == 'a\n"b\x1b[2J\ufffd'
    shown = succeeded(execute([SENNIT, "settings"], variables)).stdout
    assert "\x1b" not in shown
    assert all(line.startswith(("SENNIT_", "NCCL_", "    ", "warning: ")) for line in shown.splitlines())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("SENNIT_TIMOUT", "SENNIT_TIMEOUT"),
        ("SENNIT_TRANSPROT", "SENNIT_TRANSPORT"),
        ("sennit_log", "SENNIT_LOG"),
        ("SENNIT_LOG_LEVEL", "SENNIT_LOG"),
        ("SENNIT_STREAMS", "SENNIT_TCP_STREAMS"),
        ("SENNIT_PORT", "SENNIT_PORT_RANGE"),
        ("SENNIT_COLLNET_REDUCES", "SENNIT_COLLNET_REDUCE"),
        ("SENNIT_IB_HCA", "NCCL_IB_HCA"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(typed, meant):
    [warning] = listing({typed: "1"})["warnings"]
    assert warning.startswith(f"{typed} is not a setting and is ignored; the nearest is {meant},")


def test_empty_variables_and_those_of_a_kubernetes_service_are_no_mistakes():
    variables = {
        "SENNIT_TIMOUT": "",
        "SENNIT_SERVICE_HOST": "192.0.2.1",
        "SENNIT_PORT": "tcp://192.0.2.1:80",
        "SENNIT_JOB_PORT_80_TCP_ADDR": "192.0.2.1",
    }
    assert listing(variables)["warnings"] == []


@pytest.mark.parametrize(
    "command",
    [
        [SENNIT, "run", "--dry-run"],
        [SENNIT, "doctor"],
        [BUILD / "bin/all_reduce_example"],
        [BUILD / "bin/all_reduce_perf", "--via", "collnet", "--ranks", "2", "-b", "8", "-e", "8"],
    ],
    ids=["run", "doctor", "library", "plugin"],
)
def test_a_job_is_warned_and_goes_on(command):
    done = succeeded(execute(command, {"SENNIT_TIMOUT": "5"}))
    assert 1 <= (done.stdout + done.stderr).count("the nearest is SENNIT_TIMEOUT") <= 2  # once for each process


def test_the_warning_can_be_silenced():
    done = succeeded(sennit_run("true", variables={"SENNIT_TIMOUT": "5", "SENNIT_LOG": "off"}))
    assert done.stderr == ""
