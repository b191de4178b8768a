import fcntl
import json
import os
import resource
import struct

import pytest

from sennit._overlap import trace
from sennit._overlap.trace import Trace, without_queueing


def test_a_transfer_that_is_overtaken_keeps_the_link_busy_before_and_after():
    pieces = without_queueing([(0, 5, "overtaken"), (2, 3, "urgent"), (4, 6, "queued"), (7, 8, "alone")])
    assert sorted(pieces) == [
        (0, 2, "overtaken"),
        (2, 3, "urgent"),
        (3, 5, "overtaken"),
        (5, 6, "queued"),
        (7, 8, "alone"),
    ]


def write_steps(timeline, count):
    for step in range(count):
        timeline.span("forward", step, step + 1)
        timeline.write()


@pytest.mark.parametrize(("name", "cause"), [("missing/x", "No such file"), (".", "directory"), ("pipe", "regular")])
def test_a_file_that_cannot_be_opened_costs_one_warning(name, cause, tmp_path, capfd):
    os.mkfifo(tmp_path / "pipe")
    write_steps(Trace(str(tmp_path / name), 0), 3)
    (warning,) = capfd.readouterr().err.splitlines()
    assert "SENNIT_TRACE" in warning and cause in warning


def test_a_file_that_cannot_grow_stays_whole(tmp_path, capfd):
    file = tmp_path / "trace.json"
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
    try:
        write_steps(Trace(str(file), 0), 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert capfd.readouterr().err.count("ends here: File too large") == 1
    assert json.loads(file.read_text())[-1]["name"] == "forward"


def test_a_writer_that_is_stuck_ends_the_trace_and_not_the_job(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(trace, "PATIENCE", 0.1)
    file = tmp_path / "trace.json"
    timeline = Trace(str(file), 0)
    with file.open("r+") as other:
        fcntl.fcntl(other, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, trace.WRITING, 1, 0))
        write_steps(timeline, 3)
    assert capfd.readouterr().err.count("ends here: another writer has held it") == 1
