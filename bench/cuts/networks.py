"""The cables of the two rigs, the ways to cut them, and how a rank starts on each rig."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.results import FailedError
from bench.sizes import MIB

HOSTS_RIG = Path(__file__).resolve().parents[2] / "tests/rig/hosts"


@dataclass(frozen=True)
class End:
    device: str
    namespace: str = ""

    def run(self, *command: str) -> None:
        words = [*(["ip", "netns", "exec", self.namespace] if self.namespace else []), *command]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise FailedError(f"`{' '.join(words)}` failed: {done.stderr.strip()}")


@dataclass(frozen=True)
class Cable:
    """A veth pair. Its far end lies in this process's namespace."""

    near: End
    far: End

    def carried(self) -> tuple[int, int]:
        """Bytes so far, in each direction."""
        counters = Path("/sys/class/net", self.far.device, "statistics")
        return int((counters / "rx_bytes").read_text()), int((counters / "tx_bytes").read_text())


class Network(ABC):
    kinds: Sequence[str] = ("near end down", "far end down", "drop both ways", "drop inward", "drop outward")
    rails: Sequence[Sequence[Cable]]  # each has the cables that it is made of
    largest: int  # bytes in a round, whose own length is part of any pause

    @abstractmethod
    def ranks(self, command: Sequence[str]) -> list[list[str]]:
        """The command of each rank."""

    @abstractmethod
    def set_link(self, end: End, state: str) -> None:
        """Takes it "up" or "down"."""

    @abstractmethod
    def drop(self, source: End, target: End, on: bool) -> None:
        """Loses all that goes one way, and tells neither end."""

    def set_cut(self, cable: Cable, kind: str, on: bool) -> None:
        if end := {"near end down": cable.near, "far end down": cable.far}.get(kind):
            self.set_link(end, "down" if on else "up")
        if kind in ("drop both ways", "drop inward"):
            self.drop(cable.far, cable.near, on)
        if kind in ("drop both ways", "drop outward"):
            self.drop(cable.near, cable.far, on)


class Hosts(Network):
    """Within `tests/rig/hosts --once`. A rail is a bridge, with a cable from each host."""

    kinds = (*Network.kinds, "reset")
    largest = 4 * MIB

    def __init__(self, hosts: int, nics: int) -> None:
        self._hosts = [f"host{rank}" for rank in range(hosts)]
        self.rails = [
            [Cable(End(f"eth{nic}", host), End(f"{host}-eth{nic}")) for host in self._hosts] for nic in range(nics)
        ]

    def ranks(self, command: Sequence[str]) -> list[list[str]]:
        variables = ["env", "NCCL_SOCKET_IFNAME=eth", "NCCL_IB_DISABLE=1"]
        return [[sys.executable, str(HOSTS_RIG), "--enter", host, "--", *variables, *command] for host in self._hosts]

    def set_link(self, end: End, state: str) -> None:
        end.run("ip", "link", "set", end.device, state)

    def drop(self, source: End, target: End, on: bool) -> None:
        self._filter(target, "netdev", f'hook ingress device "{target.device}" priority 0; policy drop', on)

    def set_cut(self, cable: Cable, kind: str, on: bool) -> None:
        if kind != "reset":
            return super().set_cut(cable, kind, on)
        # Like a firewall that has lost its state. A reset in answer to a SYN would say that the process has ended.
        rule = f'iifname "{cable.near.device}" tcp flags & (syn | rst) == 0 reject with tcp reset'
        return self._filter(cable.near, "inet", f"hook input priority 0; {rule}", on)

    @staticmethod
    def _filter(end: End, family: str, chain: str, on: bool) -> None:
        table = f"table {family} cut"
        end.run("nft", f"{table} {{ chain wall {{ type filter {chain}; }}; }}" if on else f"delete {table}")


class Batch:
    """ip or tc, kept running, since the guest takes up to a second to start a program."""

    def __init__(self, tool: str, question: str) -> None:
        self._tool = tool
        self._question = question  # its answer of one line shows that what came before is done
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([*tool.split(), "-batch", "-"], stdin=pipe, stdout=pipe, text=True)

    def run(self, command: str) -> None:
        assert self._process.stdin and self._process.stdout
        print(command, self._question, sep="\n", file=self._process.stdin, flush=True)
        if not self._process.stdout.readline():
            raise FailedError(f"`{self._tool} {command}` failed")


class Guest(Network):
    """Within tests/rig/guest. A rail is a pair of Soft-RoCE devices, one for each of two ranks. TCP has loopback."""

    largest = 2 * MIB

    def __init__(self, pairs: int) -> None:
        self.rails = [[Cable(End(f"ve{2 * pair}"), End(f"ve{2 * pair + 1}"))] for pair in range(pairs)]
        self._ip, self._tc = Batch("ip -oneline", "link show dev lo"), Batch("tc", "qdisc show dev lo")

    def ranks(self, command: Sequence[str]) -> list[list[str]]:
        return [["as-rank", str(rank), "2", "NCCL_SOCKET_IFNAME=lo", *command] for rank in range(2)]

    def set_link(self, end: End, state: str) -> None:
        self._ip.run(f"link set {end.device} {state}")

    def drop(self, source: End, target: End, on: bool) -> None:
        place = f"dev {source.device} root"
        self._tc.run(f"qdisc add {place} netem loss 100%" if on else f"qdisc delete {place}")
