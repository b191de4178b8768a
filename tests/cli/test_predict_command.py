"""`sennit predict` on stored and made-up profiles, and what `sennit run --profile` does outside Python."""

import json
import math
import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sennit_command import SENNIT, execute, finish, sennit_run, start, succeeded

# Recorded by the first release that had profiles. Never change it: every later release must open it.
STORED = Path(__file__).with_name("profile-version-1.json")
SVG = "{http://www.w3.org/2000/svg}"


def predict(*words, **options):
    return execute([SENNIT, "predict", *words], **options)


def rows(profile, *words):
    return json.loads(succeeded(predict(profile, "--json", *words)).stdout)


def refusal(done, status):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


def changed(folder, **fields):
    path = folder / "profile.json"
    path.write_text(json.dumps(json.loads(STORED.read_text()) | fields))
    return path


def tensor(**fields):
    return {"name": "weight", "type": "float32", "bytes": 1 << 20, "used_s": 0, "ready_s": 0} | fields


def link(**fields):
    return {"ranks": 2, "hosts": 2, "carrier": "gloo", "start_s": 0.00223, "per_byte_s": 8e-9 * 1514 / 1448} | fields


def test_a_profile_of_version_1_opens_and_keeps_its_meaning():
    stored = json.loads(STORED.read_text())
    assert stored["version"] == 1
    parts = {name: stored[f"{name}_s"] for name in ("forward", "backward", "before_update", "update", "after_update")}
    alone, slow = rows(STORED, "--ranks", "1,2", "--bandwidth", "1mbit")
    assert alone["step_s"] == alone["ddp_step_s"] == pytest.approx(sum(parts.values()))
    wire = sum(one["bytes"] for one in stored["tensors"]) * 8 / 1e6 * 1514 / 1448
    assert wire < slow["step_s"] < slow["ddp_step_s"] < wire + 1.1 * alone["step_s"]
    assert slow["scaling_factor"] == pytest.approx(alone["step_s"] / slow["step_s"])
    assert slow["limit"] == slow["ddp_limit"] == "bandwidth"


def test_the_table_has_both_trainers_for_each_count():
    report = succeeded(predict(STORED, "--ranks", "2,4,64", "--bandwidth", "10gbit")).stdout
    assert "10 Gbit/s for each rank, with 50 us of latency (assumed)" in report
    table = [line.split() for line in report.split("\n\n")[1].splitlines()[1:]]
    assert [line[:2] for line in table[::2]] == [["2", "DDP"], ["4", "DDP"], ["64", "DDP"]]
    for line, row in zip(table[1::2], rows(STORED, "--ranks", "2,4,64", "--bandwidth", "10gbit"), strict=True):
        assert line[:4] == ["sennit", f"{row['step_s'] * 1e3:.3g}", "ms", f"{row['scaling_factor']:.3f}"]
        assert f"Limited by {row['limit']}: " in report


@pytest.mark.parametrize(
    ("types", "bytes_each", "share", "remark"),
    [
        (["float32", "float32"], 8 << 20, 0.5, "sends 50% of the bytes"),
        (["float32", "bfloat16"], 8 << 20, 0.75, "sends 75% of the bytes"),
        (["float32", "float16"], (1 << 20) - 64, 1, "changes nothing"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_narrow_wire_halves_sennits_float32_bytes(tmp_path, device, types, bytes_each, share, remark):
    profile = changed(tmp_path, device=device, tensors=[tensor(type=name, bytes=bytes_each) for name in types])
    slow = ["--ranks", "4", "--bandwidth", "100kbit"]
    [exact], [narrow] = rows(profile, *slow), rows(profile, *slow, "--wire", "BF16")
    assert (exact["wire"], narrow["wire"]) == ("exact", "bf16")
    assert narrow["step_s"] == pytest.approx(share * exact["step_s"], rel=0.01)
    assert narrow["ddp_step_s"] == exact["ddp_step_s"]
    assert remark in succeeded(predict(profile, *slow, "--wire", "bf16")).stdout


@pytest.mark.parametrize(
    ("ranks", "flags", "gain"),
    [(4, "4", 1.5), (8, "8", 1.75), (4, "2", 1.25), (4, "9", 1.5), (2, "2", 1), (8, "8 --wire bf16", 3.5)],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_servers_save_what_their_links_allow(tmp_path, device, ranks, flags, gain):
    profile = changed(tmp_path, device=device, tensors=[tensor(type="float32", bytes=8 << 20)] * 2)
    slow = ["--ranks", str(ranks), "--bandwidth", "100kbit"]
    [alone], [served] = rows(profile, *slow), rows(profile, *slow, "--servers", *flags.split())
    assert (alone["servers"], served["servers"]) == (0, int(flags[0]))
    assert alone["step_s"] / served["step_s"] == pytest.approx(gain, rel=0.01)
    assert served["ddp_step_s"] == alone["ddp_step_s"]


def test_an_unknown_wire_is_refused():
    assert "'fp16' is not a wire; use exact or bf16" in refusal(predict(STORED, "--wire", "fp16"), 2)


def test_beyond_enough_bandwidth_nothing_is_gained():
    [row] = rows(STORED, "--ranks", "8", "--bandwidth", "1G")
    for prefix in ("", "ddp_"):
        enough = row[f"{prefix}enough_bits_per_s"]
        less, at, more = (
            rows(STORED, "--ranks", "8", "--bandwidth", f"{enough * factor}bit/s")[0][f"{prefix}step_s"]
            for factor in (0.5, 1, 1000)
        )
        assert at <= 1.0101 * more < less


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_thousand_tensors_on_4096_ranks(tmp_path, device):
    tensors = [tensor(bytes=4096 << index % 11, used_s=index / 1e3, ready_s=2 - index / 500) for index in range(1000)]
    profile = changed(tmp_path, tensors=tensors, forward_s=1, backward_s=2, device=device)
    [row] = rows(profile, "--ranks", "4096", "--bandwidth", "2G")
    assert 3 < row["step_s"] < row["ddp_step_s"]


@pytest.mark.parametrize(
    ("spellings", "bits"),
    [
        (
            "25G|25g|25Gbps|25 Gbit/s|25gbit|25GBIT|25GbE|25 Gb/s|25000M|25e9|0.025Tbps| 25 gbits/sec |25\u00a0Gbps",
            25e9,
        ),
        ("3GB/s|3 GB/s|3GBps|3GB|3gbyte/s|3000 MBytes/sec", 24e9),
        ("1GiB/s|1024 MiB/s|8Gibit", 2**33),
    ],
)
def test_bandwidths_as_people_type_them(spellings, bits):
    for typed in spellings.split("|"):
        assert rows(STORED, "--ranks", "1", "--bandwidth", typed)[0]["bits_per_s"] == bits, typed


def test_latencies_as_people_type_them():
    for typed in ["50us", "50 \u00b5s", "50\u03bcs", "0.05ms", "50000ns", "5e-5s", "50 usec", "50 microseconds"]:
        assert rows(STORED, "--ranks=1", "--bandwidth=1G", "--latency", typed)[0]["latency_s"] == 50e-6, typed


def test_values_that_the_shell_has_split():
    done = predict("--ranks", "2,", "4", "8", "--bandwidth", "25", "Gbit/s", "--latency", "2", "ms", STORED, "--json")
    found = [(row["ranks"], row["bits_per_s"], row["latency_s"]) for row in json.loads(succeeded(done).stdout)]
    assert found == [(ranks, 25e9, 0.002) for ranks in (2, 4, 8)]


@pytest.mark.parametrize(
    ("flag", "cause", "spellings"),
    [
        ("--bandwidth", "is not a bandwidth", ["fast", "2,5G", "infG", "nan", "10 Gallons", "1e999G", "\x1b[2J"]),
        ("--bandwidth", "needs a unit, as in 25gbit", ["25"]),
        ("--bandwidth", "could be bits or bytes", ["25GBPS"]),
        ("--bandwidth", "out of range", ["0", "-1G", "1e30G"]),
        ("--latency", "needs a unit, as in 50us", ["50"]),
        ("--latency", "is not a time", ["soon", "5m", "3 hours"]),
        ("--latency", "out of range", ["-1us", "1e30s"]),
        ("--ranks", "not a count of ranks", ["0", "-2", "2,x", "2.5", "99999999999999999999"]),
        ("--ranks", "write 4096, not 4,096", ["4,096"]),
        ("--ranks", "has no count", [","]),
        ("--plot", "ends in .svg", ["plot.png", "plot"]),
    ],
)
def test_a_bad_value_is_named_with_its_flag(flag, cause, spellings):
    for typed in spellings:
        message = refusal(predict(STORED, f"{flag}={typed}"), 2)
        assert flag in message and cause in message and "\x1b" not in message


def test_the_measured_link_is_the_default(tmp_path):
    def network(measured, *words):
        [row] = rows(changed(tmp_path, link=measured), "--ranks", "4", *words)
        return row["bits_per_s"], row["latency_s"]

    assert network(link()) == (1e9, 0.001)
    assert network(link(), "--bandwidth", "5G") == (5e9, 0.001)
    assert network(link(), "--latency", "0") == (1e9, 0)
    assert network(link(hosts=1), "--bandwidth", "5G") == (5e9, 50e-6)
    for measured in (None, link(ranks=1, hosts=1, per_byte_s=0)):
        assert "--bandwidth 10gbit" in refusal(predict(changed(tmp_path, link=measured)), 125)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (STORED.read_bytes()[:900], "cut short"),
        (STORED.read_bytes().replace(b",", b";", 1), "not valid JSON (parse error at line 2"),
        (STORED.read_bytes() * 2, "not valid JSON"),
        (STORED.read_text().encode("utf-16"), "save it as UTF-8"),
        (b"\x80\x02}q\x00\x1b[2J", "not valid JSON"),
        (b'{"version": 1e999}', "not valid JSON (number overflow"),
        (b"[" * 100_000 + b"]" * 100_000, "is not a profile"),
        (b'{"traceEvents": []}', "is not a profile"),
        (b'{"format": "sennit-profile"}', "version is missing"),
        (b'{"format": "sennit-profile", "version": 2}', "version 2, from a newer sennit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_profile_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "some.json"
    path.write_bytes(content)
    message = refusal(predict(path, "--bandwidth", "1G"), 125)
    assert str(path) in message and cause in message and "\x1b" not in message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"version": "1"}, 'version is "1", and must be a whole number'),
        ({"forward_s": -1}, "forward_s is -1, and must be a number from 0"),
        ({"update_s": None}, "update_s is null"),
        ({"needs_norms": 1}, "must be true or false"),
        ({"overlap": "some"}, 'must be "none" or "backward" or "both"'),
        ({"tensors": []}, "tensors is [], and must be a list of one or more"),
        ({"tensors": [tensor(), 3]}, "tensors[1] is 3, and must be an object"),
        ({"tensors": [{}]}, "tensors[0].bytes is missing"),
        ({"tensors": [tensor(bytes=1.5)]}, "tensors[0].bytes is 1.5"),
        ({"tensors": [tensor(bytes=2**64)]}, "tensors[0].bytes is 1.8"),
        ({"tensors": [tensor(bytes=0)]}, "come to 0 bytes"),
        ({"tensors": [tensor(ready_s=99)]}, "must be at most backward_s"),
        ({"ddp": {"bucket_bytes": []}}, "ddp.bucket_bytes is []"),
        ({"link": link(per_byte_s=0)}, "link.per_byte_s is 0"),
    ],
)
def test_a_damaged_field_is_named(tmp_path, fields, cause):
    message = refusal(predict(changed(tmp_path, **fields), "--bandwidth", "1G"), 125)
    assert "is damaged" in message and cause in message and "record it again" in message


def test_a_path_that_cannot_be_read_is_named(tmp_path):
    assert "No such file" in refusal(predict(tmp_path / "absent.json"), 125)
    assert "Is a directory" in refusal(predict(tmp_path), 125)


def test_a_profile_survives_an_editor_and_new_fields(tmp_path):
    path = changed(tmp_path, comment="mine")
    path.write_text(json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True), "utf-8-sig", newline="\r\n")
    assert rows(path, "--bandwidth", "1G") == rows(STORED, "--bandwidth", "1G")


def test_the_cause_of_less_overlap_is_shown_as_text(tmp_path):
    profile = changed(tmp_path, overlap="backward", overlap_cause="its optimizer\x1b[2J is odd")
    report = succeeded(predict(profile, "--bandwidth", "1G")).stdout
    assert r"overlaps only with backward, since its optimizer\x1b[2J is odd" in report


@pytest.mark.parametrize("ranks", ["64,2,4096", "1"])
def test_the_plot_shows_the_predictions_within_its_frame(tmp_path, ranks):
    found = rows(STORED, "--ranks", ranks, "--bandwidth", "1G", "--plot", tmp_path / "plot.svg")
    picture = ElementTree.parse(tmp_path / "plot.svg").getroot()
    curves = [
        [tuple(map(float, point.split(","))) for point in curve.get("points").split()]
        for curve in picture.iter(f"{SVG}polyline")
    ]
    assert len(curves) == 4
    assert all(math.isfinite(x) and 0 < x < 520 and 0 < y < 400 for curve in curves for x, y in curve)
    for curve, field in zip(curves, ["ddp_scaling_factor", "scaling_factor"], strict=False):
        factors = [row[field] for row in sorted(found, key=lambda row: row["ranks"])]
        assert [(315 - y) / 270 for _, y in curve[1:]] == pytest.approx(factors, abs=0.001)


def test_a_plot_that_cannot_be_written_is_an_error(tmp_path):
    message = refusal(predict(STORED, "--bandwidth", "1G", "--plot", tmp_path / "absent/plot.svg"), 125)
    assert "cannot write the plot" in message and "No such file" in message


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent/profile.json", "there is no folder"),
        ("train.py/profile.json", "there is no folder"),
        (".", "that is a folder"),
        ("new/", "that is a folder"),
        ("pipe.json", "no regular file"),
        ("train.py", "would be lost"),
        ("/proc/profile.json", "no file can be made in /proc"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_path_is_refused_before_the_job_starts(tmp_path, path, cause):
    (tmp_path / "train.py").write_text("print()")
    os.mkfifo(tmp_path / "pipe.json")
    assert cause in refusal(sennit_run("--profile", path, "--", "touch", "started", cwd=tmp_path), 125)
    assert sorted(os.listdir(tmp_path)) == ["pipe.json", "train.py"]


@pytest.mark.parametrize("words", [["--profile", "--", "true"], ["--profile"], ["--profile", "", "true"]])
def test_the_flag_needs_a_file(words):
    assert "--profile" in refusal(sennit_run(*words), 2)


@pytest.mark.parametrize("words", [["--profile", "old", "--no-backend", "--no-overlap"], ["--profile=old", "--"]])
def test_a_command_that_trains_nothing_keeps_its_status_and_the_old_profile(tmp_path, words):
    (tmp_path / "old").write_bytes(STORED.read_bytes())
    done = sennit_run(*words, "sh", "-c", "echo $_SENNIT_PROFILE; wait; exit 7", cwd=tmp_path, variables={"RANK": "0"})
    assert (done.returncode, done.stdout) == (7, f"{tmp_path}/old\n")
    assert f"wrote no profile to {tmp_path}/old. Rank 0 writes it, once" in done.stderr.splitlines()[-1]
    assert os.listdir(tmp_path) == ["old"] and (tmp_path / "old").read_bytes() == STORED.read_bytes()


def test_there_is_no_warning_once_it_is_written_or_on_another_rank(tmp_path):
    writes = sennit_run("--profile", "a.json", "touch", "a.json", cwd=tmp_path)
    other = sennit_run("--profile", "b.json", "true", cwd=tmp_path, variables={"RANK": "1"})
    assert "warning: " not in succeeded(writes).stderr + succeeded(other).stderr


def test_the_command_still_gets_the_signals(tmp_path):
    command = [SENNIT, "run", "--profile", tmp_path / "a.json", "sh", "-c", "echo up; exec cat"]
    process = start(command, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "up\n"
    process.terminate()
    process.wait()
    done = finish(process)
    assert done.returncode == -signal.SIGTERM and "wrote no profile" in done.stderr
