"""Callers that are no part of the job, at the sockets on which its ranks listen within the rig."""

import contextlib
import ctypes
import os
import random
import re
import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from layout import NICS, PORTS

from bench.cuts.job import PATIENCE_SECONDS
from bench.results import FailedError

CLONE_NEWNET = 0x40000000
GREETING_BYTES = 640  # of net/connect/handshake.h
CROWD = 300  # more than an endpoint lets wait
# A door may be behind a cut link, or its rank stopped.
KNOCK_SECONDS = 0.1

MANNERS = ("hangs up", "resets", "speaks HTTP", "half a greeting", "forged greeting", "echoes", "floods", "crowds")


@contextlib.contextmanager
def network_of(pid: int) -> Iterator[None]:
    def enter(namespace: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
            raise FailedError(f"cannot enter a host's network: {os.strerror(ctypes.get_errno())}")

    with open("/proc/self/ns/net") as own, open(f"/proc/{pid}/ns/net") as theirs:
        enter(theirs.fileno())
        try:
            yield
        finally:
            enter(own.fileno())


@dataclass(frozen=True)
class Door:
    pid: int  # of a rank on its host
    address: tuple[str, int] | str  # TCP's, or the name of an abstract Unix socket

    def socket(self) -> socket.socket:
        if isinstance(self.address, tuple):
            return socket.socket()
        with network_of(self.pid):
            return socket.socket(socket.AF_UNIX)


def doors_of(host: int, pid: int) -> list[Door]:
    """The ranks' ports on each NIC, and their Unix sockets for shared memory and for `sennit top`."""
    names = sorted(set(re.findall(r" @(sennit\S+)", Path(f"/proc/{pid}/net/unix").read_text())))
    ports = [(f"10.77.{nic}.{host + 1}", port) for nic in range(NICS) for port in PORTS]
    return [Door(pid, address) for address in [*ports, *(f"\0{name}" for name in names)]]


class Strangers:
    def __init__(self, doors: list[Door]) -> None:
        self.doors = doors
        self.answered: Counter[str] = Counter()  # by manner
        self.dismissed = 0
        self._visitors: list[socket.socket] = []
        self._loiterers: dict[Door, tuple[socket.socket, float]] = {}

    def visit(self, door: Door, manner: str, seed: int) -> None:
        """Those who do not hang up stay until `leave`."""
        if manner == "crowds":
            for _ in range(CROWD):
                self._visitors.append(door.socket())
                self._visitors[-1].setblocking(False)
                self._visitors[-1].connect_ex(door.address)
        caller, heard = self._knock(door)
        self._visitors.append(caller)
        self.answered[manner] += bool(heard)
        noise = random.Random(seed).randbytes
        speeches = {
            "speaks HTTP": b"GET /metrics HTTP/1.1\r\nHost: rank\r\n\r\n",
            "half a greeting": noise(GREETING_BYTES // 2),
            "forged greeting": noise(GREETING_BYTES),
            "echoes": heard * GREETING_BYTES,
            "floods": noise(1 << 18),
        }
        with contextlib.suppress(OSError):
            if manner == "resets":
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if manner not in speeches:
                caller.close()
            elif caller.family == socket.AF_UNIX:
                # A peer attaches its shared memory, so a rank takes descriptors from whoever calls.
                with open(os.devnull) as gift:
                    socket.send_fds(caller, [speeches[manner]], [gift.fileno()] * 3)
            else:
                caller.sendall(speeches[manner])

    def leave(self) -> None:
        while self._visitors:
            self._visitors.pop().close()

    def loiter(self, door: Door) -> None:
        """This one says nothing and never hangs up, so the rank must."""
        if door in self._loiterers:
            return
        caller, heard = self._knock(door)
        if heard:
            self._loiterers[door] = caller, time.monotonic()
        else:
            caller.close()

    def loiterers(self) -> int:
        """How many still wait. Raises if a rank seems to keep one for ever."""
        for door, (caller, since) in list(self._loiterers.items()):
            hang_up = select.poll()
            hang_up.register(caller, select.POLLRDHUP)
            if hang_up.poll(0):
                self._loiterers.pop(door)[0].close()
                self.dismissed += 1
            elif time.monotonic() - since > PATIENCE_SECONDS:
                raise FailedError(f"a silent stranger at {door.address!r} was kept for {PATIENCE_SECONDS} s")
        return len(self._loiterers)

    @staticmethod
    def _knock(door: Door) -> tuple[socket.socket, bytes]:
        caller = door.socket()
        caller.settimeout(KNOCK_SECONDS)
        try:
            caller.connect(door.address)
            return caller, caller.recv(4096)
        except OSError:
            return caller, b""
