"""SENNIT_TRACE with NCCL's profiler beside Python: the overlap layer in the same process, and forked children."""

import ctypes
import json
import os
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / os.environ.get("BUILD", "build") / "lib/libnccl-profiler-sennit.so"
ROUNDS = 200


class Communicator:
    """Calls the profiler's table of version 5."""

    def __init__(self) -> None:
        self._table = (ctypes.c_void_p * 6).in_dll(ctypes.CDLL(str(LIBRARY)), "ncclProfiler_v5")
        self._context = ctypes.c_void_p()
        self._call(1, ctypes.byref(self._context), 1, ctypes.byref(ctypes.c_int()), None, 2, 2, 0, None)

    def _call(self, slot, *arguments):
        assert ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))(self._table[slot])(*arguments) == 0

    def launch(self, function):
        name = ctypes.create_string_buffer(function.encode())
        description = struct.pack("Q24xP72x", 2, ctypes.addressof(name))
        self._call(2, self._context, ctypes.byref(ctypes.c_void_p()), description)

    def finalize(self):
        self._call(5, self._context)


def write_from_both(first):
    from sennit._overlap.trace import open_trace

    def from_python():
        trace = open_trace(os.environ["SENNIT_TRACE"], 0)
        trace.span("forward", time.monotonic(), time.monotonic())
        trace.write()

    def from_nccl():
        communicator = Communicator()
        communicator.launch("AllReduce")
        communicator.finalize()

    def repeat(write):
        for _ in range(ROUNDS - 1):
            write()

    writers = [from_python, from_nccl] if first == "python" else [from_nccl, from_python]
    for write in writers:
        write()
    threads = [threading.Thread(target=repeat, args=[write]) for write in writers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def fork_with_events_waiting(child):
    inherited = Communicator()
    inherited.launch("before")
    if os.fork() == 0:
        inherited.launch("inherited")
        if child == "traces":
            Communicator().launch("child")
            inherited.launch("inherited")
        inherited.finalize()
        sys.exit()  # runs the exit handlers
    assert os.wait()[1] == 0
    inherited.launch("after")


def traced(function, argument, tmp_path):
    file = tmp_path / "trace.json"
    file.write_text("left by an earlier run " * 1000)
    command = [sys.executable, "-W", "ignore", __file__, function.__name__, argument]
    subprocess.run(command, env=os.environ | {"SENNIT_TRACE": str(file)}, check=True, timeout=200)
    return [event for event in json.loads(file.read_text()) if event["ph"] != "M"]


@pytest.mark.parametrize("first", ["python", "nccl"])
def test_the_overlap_layer_and_the_profiler_share_the_file(first, tmp_path):
    events = traced(write_from_both, first, tmp_path)
    assert Counter(event["name"] for event in events) == {"forward": ROUNDS, "AllReduce": ROUNDS}
    assert len({event["pid"] for event in events}) == 2


@pytest.mark.parametrize(("child", "own"), [("exits", []), ("traces", ["child"])])
def test_a_forked_child_writes_only_what_is_its_own(child, own, tmp_path):
    events = traced(fork_with_events_waiting, child, tmp_path)
    assert sorted(event["name"] for event in events) == ["after", "before", *own]
    assert len({event["pid"] for event in events}) == 1 + len(own)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
