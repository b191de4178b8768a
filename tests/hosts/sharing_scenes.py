"""What test_sharing.py runs within tests/rig/hosts --once: endless jobs, watched through `sennit top`."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

LINK_RATE = 100e6 / 8
LIBRARY = Path(shutil.which("sennit") or "").parents[1] / "lib/libsennit.so"
PORTS = itertools.count(30000)
FIRST, LAST = "SENNIT_JOB_WEIGHT=1000", "SENNIT_JOB_WEIGHT=0.001"

# Any launcher that the tests themselves run under must not name these jobs.
NO_LAUNCHER = ["env", "-i", f"PATH={os.environ['PATH']}"]
# A job that is told its place by its arguments alone.
BY_ARGUMENTS = f"""
import ctypes, sys
sennit, group, data = ctypes.CDLL("{LIBRARY}"), ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
assert sennit.sennit_init(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3].encode(), ctypes.byref(group)) == 0
while sennit.sennit_all_reduce(group, data, data, ctypes.c_uint64(1 << 18), 7, 0, 0, None) == 0:
    pass
"""


def on(host: int, *command: str) -> list[str]:
    return [os.environ["RIG"], "--enter", f"host{host}", "--", *command]


def start(host: int, *command: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(on(host, *command), stdout=subprocess.DEVNULL)


def program(way: str) -> list[str]:
    if way == "backend":
        return [sys.executable, str(Path(__file__).with_name("backend_job.py")), "1000000"]
    return f"all_reduce_perf --via {way} -b 4M -e 4M -N 0 -c 0 -w 0 -n 1000".split()


def launch(hosts: Sequence[int], *words: str | Sequence[str], way: str = "engine") -> list[subprocess.Popen[bytes]]:
    """As a launcher would. `words` go between env and the program; a list has one for each rank."""
    place = [f"WORLD_SIZE={len(hosts)}", f"MASTER_ADDR=10.77.0.{hosts[0] + 1}", f"MASTER_PORT={next(PORTS)}"]
    ranks = []
    for rank, host in enumerate(hosts):
        own = [word if isinstance(word, str) else word[rank] for word in words]
        ranks.append(start(host, "env", "SENNIT_TIMEOUT=280", *place, f"RANK={rank}", *own, *program(way)))
    return ranks


def top(host: int, *flags: str) -> str:
    return subprocess.run(on(host, "sennit", "top", *flags), capture_output=True, text=True, check=True).stdout


class View:
    """What `sennit top` shows on a host, for the endpoint of each process that has sent most."""

    def __init__(self, host: int) -> None:
        self.endpoints = json.loads(top(host, "--json", "--interval", "0.5"))["endpoints"]

    def of(self, process: subprocess.Popen[bytes]) -> dict:
        assert process.poll() is None, "a job has ended"
        own = [one for one in self.endpoints if one["pid"] == process.pid and one["rails"]]
        return max(own, key=lambda one: sum(rail["sent_bytes"] for rail in one["rails"]), default={})

    def rate(self, process: subprocess.Popen[bytes]) -> float:
        return sum(rail["sent_bytes_per_second"] or 0 for rail in self.of(process).get("rails", []))

    def sharing(self, process: subprocess.Popen[bytes]) -> dict:
        return self.of(process).get("sharing", {"order": [], "place": None, "why_not": None, "yielded_seconds": 0})

    def order(self, process: subprocess.Popen[bytes]) -> list[str]:
        return [one["job"] for one in self.sharing(process)["order"]]


def await_view(host: int, what: str, condition: Callable[[View], object]) -> View:
    deadline = time.monotonic() + 120
    while not condition(view := View(host)):
        assert time.monotonic() < deadline, f"never saw that {what}: {json.dumps(view.endpoints, indent=1)}"
    return view


def turns(higher_way: str, lower_way: str) -> None:
    low = launch([0, 1], "SENNIT_JOB=low", LAST, way=lower_way)
    high = launch([0, 1], "SENNIT_JOB=high", FIRST, way=higher_way)

    def takes_turns(view: View) -> bool:
        ordered = view.order(low[0]) == view.order(high[0]) == ["high", "low"]
        return (
            ordered and view.sharing(low[0])["yielded_seconds"] > 1 and view.rate(high[0]) > 5 * view.rate(low[0]) > 0
        )

    await_view(0, "the lower job yields, and still moves", takes_turns)
    shown = (
        r"job low\n  order on the network:\n    1\. high: .*weight 1000\n    2\. low \(this job\): .*weight 0\.001\n"
    )
    place = r'(?m)^sennit_sharing_place\{.*run="low"\} 2$'
    await_view(0, "the text has the order", lambda _: re.search(shown, top(0, "--interval", "0.2")))
    await_view(0, "Prometheus has the place", lambda _: re.search(place, top(0, "--prometheus")))

    # Its rank on host 0 goes on claiming the link, for frames that the stopped one does not take.
    high[1].send_signal(signal.SIGSTOP)
    await_view(0, "the lower job takes the idle link", lambda view: view.rate(low[0]) > LINK_RATE / 4)
    high[1].send_signal(signal.SIGCONT)
    await_view(0, "the higher job is back", takes_turns)
    for rank in high:
        rank.kill()
    await_view(0, "it is alone", lambda view: view.order(low[0]) == ["low"] and view.rate(low[0]) > LINK_RATE / 4)


def overlapping() -> None:
    """By what each rank knows itself, every host would put its own first job first, and the order would be a circle."""
    hosts = {"a": [0, 1], "b": [1, 2], "c": [2, 0]}
    jobs = {name: launch(on_hosts, f"SENNIT_JOB={name}", [FIRST, LAST]) for name, on_hosts in hosts.items()}
    deadline = time.monotonic() + 200
    while True:
        views = [View(host) for host in range(3)]
        orders = [
            views[host].sharing(rank)["order"]
            for name in jobs
            for host, rank in zip(hosts[name], jobs[name], strict=True)
        ]
        levels = {(one["job"], one["level"]) for order in orders for one in order}
        ahead = {tuple(one["job"] for one in order) for order in orders}
        if len(levels) == 3 and len(ahead) == 3 and all(len(pair) == 2 for pair in ahead):
            assert len({first for first, _ in ahead}) == 2, f"a circle: {ahead}"
            return
        assert time.monotonic() < deadline, orders


def far_end() -> None:
    launch([0, 1], "SENNIT_JOB=high", FIRST)
    _, far = launch([1, 2], "SENNIT_JOB=low", LAST)

    def yields(view: View) -> bool:
        return (
            view.order(far) == ["low"]
            and view.sharing(far)["yielded_seconds"] > 1
            and 0 < view.rate(far) < LINK_RATE / 4
        )

    await_view(2, "a rank yields to a job that is not on its host", yields)


def identities() -> None:
    def by_arguments(hosts: Sequence[int], *before: str) -> list[subprocess.Popen[bytes]]:
        words = [*NO_LAUNCHER, *before, sys.executable, "-c", BY_ARGUMENTS]
        place = [str(len(hosts)), f"10.77.0.1:{next(PORTS)}"]
        return [start(host, *words, str(rank), *place) for rank, host in enumerate(hosts)]

    two_engines = launch([0, 0, 1, 1], way="ring")
    run_by_rank = by_arguments([0, 0, 1, 1], "SENNIT_LOG=off", "sennit", "run", "--weight=2", "--steps=99999", "--")
    nameless = by_arguments([0, 1])
    switched_off = launch([0, 1], "SENNIT_ARBITER=off")

    def is_settled(view: View) -> bool:
        places = [view.sharing(rank)["place"] for rank in (*two_engines[:2], *run_by_rank[:2])]
        all_see_two = all(len(view.order(rank)) == 2 for rank in (*two_engines[:2], *run_by_rank[:2]))
        both_move = view.rate(nameless[0]) > 0 and view.rate(switched_off[0]) > 0
        return all_see_two and places in ([1, 1, 2, 2], [2, 2, 1, 1]) and both_move

    view = await_view(0, "there are two jobs, and two that take no part", is_settled)
    (own,) = (one for one in view.sharing(run_by_rank[0])["order"] if one["own"])
    assert own["job"].startswith("run ") and re.fullmatch(r"\d+ steps left; .*; weight 2", own["reason"]), own
    for rank, why_not in ((nameless[0], "set SENNIT_JOB"), (switched_off[0], "SENNIT_ARBITER is off")):
        sharing = view.sharing(rank)
        assert why_not in sharing["why_not"] and (sharing["order"], sharing["yielded_seconds"]) == ([], 0), sharing


def other_nics() -> None:
    high = launch([0, 1], "SENNIT_JOB=high", FIRST, "NCCL_SOCKET_IFNAME=eth0")
    apart = launch([0, 1], "SENNIT_JOB=apart", "NCCL_SOCKET_IFNAME=eth1")
    both = launch([0, 1], "SENNIT_JOB=both", LAST)
    within_host = launch([0, 0], "SENNIT_JOB=within", LAST, "SENNIT_TRANSPORT=tcp", "nice")

    def is_settled(view: View) -> bool:
        return view.order(both[0]) == ["high", "apart", "both"] and view.rate(within_host[0]) > 0

    await_view(0, "the job on both NICs has two rivals", is_settled)
    expected = [["high", "both"], ["apart", "both"]]
    view = await_view(
        0,
        "the others have one",
        lambda view: [view.order(high[0]), view.order(apart[0])] == expected and view.of(within_host[0]),
    )
    assert view.sharing(within_host[0]) == {"place": None, "order": [], "yielded_seconds": 0, "why_not": None}


def containers() -> None:
    """These have the host's network and user, and process ids of their own. One may only read the directory."""
    contained = ["unshare", "--pid", "--fork", "--mount-proc"]
    read_only = ["sh", "-ec", 'mount -n --bind -o ro "$SENNIT_ARBITER_DIR" "$SENNIT_ARBITER_DIR"; exec "$@"', "sh"]
    folders = [Path(f"shared{host}").resolve() for host in range(2)]
    for folder in folders:
        folder.mkdir()
    directory = [f"SENNIT_ARBITER_DIR={folder}" for folder in folders]
    launch([0, 1], "SENNIT_JOB=unseen", *contained)
    launch([0, 1], "SENNIT_JOB=reader", FIRST, directory, *contained, *read_only)
    plain = launch([0, 1], "SENNIT_JOB=plain", LAST, directory)

    def is_settled(view: View) -> bool:
        unseen = [[job["job"] for job in one["sharing"]["order"]] for one in view.endpoints if one["job"] == "unseen"]
        return view.order(plain[0]) == ["reader", "plain"] and unseen == [["unseen"]]

    await_view(0, "two jobs have met", is_settled)
    (left,) = folders[0].iterdir()
    for rank in plain:
        rank.kill()
    await_view(0, "it has gone", lambda view: all(one["job"] != "plain" for one in view.endpoints))
    launch([0, 1], "SENNIT_JOB=next", directory)
    await_view(0, "the killed job's socket is swept", lambda _: not left.exists())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
