"""`sennit serve`: where it listens, what it refuses, and how it stops."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

BIN = Path(os.environ.get("BUILD", "build")).resolve() / "bin"
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SENNIT_"))}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
LOST = "carrying on without the reduction server"


@contextlib.contextmanager
def server(*flags, **variables):
    with subprocess.Popen([BIN / "sennit", "serve", "--port", "0", *flags], env=CLEAN | variables, **PIPES) as process:
        try:
            process.greeting = process.stdout.readline()
            process.port = int(re.search(r"listening at 127.0.0.1:(\d+) ", process.greeting)[1])
            yield process
        finally:
            process.kill()


def job(port, **variables):
    variables |= {"SENNIT_SERVERS": f"localhost:{port}", "SENNIT_ALGORITHM": "servers", "NCCL_SOCKET_IFNAME": "lo"}
    command = [BIN / "all_reduce_perf", "--ranks", "3", "-b", "1M", "-e", "1M", "-n", "2"]
    return subprocess.Popen(command, env=CLEAN | variables, **PIPES)


def warnings_of(running):
    output, errors = running.communicate(timeout=120)
    assert running.returncode == 0 and "Out of bounds values : 0 OK" in output, output + errors
    assert "made-up" not in output + errors
    return errors


def refusal(*flags, status=2, **variables):
    done = subprocess.run([BIN / "sennit", "serve", *flags], env=CLEAN | variables, timeout=60, **PIPES)
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_two_jobs_at_once_and_stops_cleanly(stop):
    token = {"SENNIT_TOKEN": "made-up"}
    flags = ["--listen", "127.0.0.1", "--memory", "64M", "--max-groups", "9", "--speed", "25G"]
    with server(*flags, SENNIT_LOG="info", **token) as running:
        assert "25000 Mbit/s, at most 9 groups in 64 MiB" in running.greeting
        for each in [job(running.port, **token) for _ in range(2)]:
            assert LOST not in warnings_of(each)
        running.send_signal(stop)
        output, errors = running.communicate(timeout=60)
    assert (running.returncode, output) == (0, "sennit serve: stopped\n")
    assert len(re.findall(r"after [1-9]\d* parts", errors)) == 2 and "warning" not in errors and "made-up" not in errors


def test_a_job_that_is_killed_between_calls_gives_its_place_back():
    program = """import ctypes, os, sys
library = ctypes.CDLL(sys.argv[1])
group, data = ctypes.c_void_p(), (ctypes.c_char * 1000)()
assert library.sennit_init_from_environment(ctypes.byref(group)) == 0
assert library.sennit_all_reduce(group, data, data, ctypes.c_uint64(1000), 0, 0, 0, None) == 0
print(flush=True)
input()"""
    with server("--max-groups", "1", SENNIT_LOG="info") as running, socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        variables = {"SENNIT_SERVERS": f"localhost:{running.port}", "SENNIT_ALGORITHM": "servers", "WORLD_SIZE": "2"}
        variables |= {"SENNIT_RENDEZVOUS": f"127.0.0.1:{reserved.getsockname()[1]}", "NCCL_SOCKET_IFNAME": "lo"}
        command = [sys.executable, "-c", program, BIN.parent / "lib/libsennit.so"]
        ranks = [
            subprocess.Popen(command, env=CLEAN | variables | {"RANK": rank}, stdin=subprocess.PIPE, **PIPES)
            for rank in "01"
        ]
        assert [rank.stdout.readline() for rank in ranks] == ["\n", "\n"]
        for rank in ranks:
            rank.kill()
            rank.communicate()
        ending = next(line for line in running.stderr if "no longer serving" in line)
        assert "lost process" in ending


def listening_addresses(process):
    sockets = {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir()}
    tables = [table for name in ("tcp", "tcp6") if (table := Path(f"/proc/{process.pid}/net/{name}")).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_without_a_token_it_listens_on_loopback_alone():
    with server() as running:
        assert "for lack of SENNIT_TOKEN" in running.greeting
        assert listening_addresses(running) - {"00000000000000000000000001000000"} == {"0100007F"}
        assert LOST not in warnings_of(job(running.port))
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        assert f"will not listen at {address} without SENNIT_TOKEN" in refusal("--listen", address, status=125)


def test_strangers_at_its_door_keep_no_job_out():
    with server() as running, contextlib.ExitStack() as strangers:
        for number in range(300):
            stranger = strangers.enter_context(socket.create_connection(("127.0.0.1", running.port)))
            stranger.sendall([b"", b"GET / HTTP/1.0\r\n\r\n" * 9, b"sennit-z" + b"\xff" * 24][number % 3])
        assert LOST not in warnings_of(job(running.port))


def test_another_program_at_the_port_is_told_nothing():
    with socket.create_server(("127.0.0.1", 0)) as other:
        running = job(other.getsockname()[1], SENNIT_TOKEN="made-up")
        with other.accept()[0] as caller:
            assert "it does not answer; check that sennit serve runs there" in warnings_of(running)
            assert caller.recv(100) == b""


def test_a_port_that_is_taken_is_named():
    with server() as running:
        expected = f"cannot listen at 127.0.0.1:{running.port}: Address already in use; choose another port"
        assert expected in refusal("--port", str(running.port), status=125)


@pytest.mark.parametrize(
    "flags",
    ["--port 65536", "--port -1", "--port http", "--memory 1024", "--memory much", "--max-groups 0", "--speed fast"],
)
def test_a_bad_flag_is_refused_by_name(flags):
    assert flags.split()[0] in refusal(*flags.split())
