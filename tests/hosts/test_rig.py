"""The rig itself, since the other tests and the benchmarks rest on it."""

import fcntl
import re
import sys

# Host 1 prints the seconds that host 0 takes to answer the given bytes.
ROUND_TRIP = """
import os, socket, sys, time
size = int(sys.argv[1])
if os.environ["RANK"] == "0":
    peer = socket.create_server(("", 5000)).accept()[0]
    peer.recv(size, socket.MSG_WAITALL)
    peer.send(b"!")
else:
    while (peer := socket.socket()).connect_ex(("10.77.0.1", 5000)):
        time.sleep(0.05)
    start = time.monotonic()
    peer.sendall(bytes(size))
    assert peer.recv(1)
    print(time.monotonic() - start)
"""


def test_each_host_has_its_own_name_addresses_and_shared_memory(cluster):
    report = "echo $RANK/$WORLD_SIZE $(uname -n; ls /dev/shm; ip -4 -o address | grep -o '10[.0-9]*/24')"
    done = cluster.rig("--count", "2", "--nics", "2", "--setup", "touch /dev/shm/of$RANK", "--", "bash", "-c", report)
    assert sorted(done.stdout.splitlines()) == [
        "0/2 host0 of0 10.77.0.1/24 10.77.1.1/24",
        "1/2 host1 of1 10.77.0.2/24 10.77.1.2/24",
    ]


def test_the_first_failure_is_the_status(cluster):
    assert cluster.rig("--count", "3", "--", "bash", "-c", "exit $((RANK * 3))").returncode == 3
    assert cluster.rig("--count", "1", "--setup", "false", "--", "true").returncode == 125


def test_nothing_outlives_a_run_that_hits_its_limit(cluster):
    daemon = "setsid -f flock lock sleep 100 >/dev/null 2>&1; sleep 100"
    assert cluster.rig("--count", "1", "--limit", "8", "--", "bash", "-c", daemon).returncode == 124
    with (cluster.folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_link_is_no_faster_than_its_rate(cluster):
    done = cluster.rig("--count", "2", "--rate", "20mbit", "--", sys.executable, "-c", ROUND_TRIP, "1500000")
    assert float(done.stdout) > (1_500_000 - 2**18) * 8 / 20e6


def test_each_nic_may_have_a_rate_of_its_own(cluster):
    done = cluster.rig("--count", "1", "--nics", "2", "--rate", "1gbit,20mbit", "--", "tc", "qdisc")
    assert re.findall(r"dev (eth.) .* rate (\S+)", done.stdout) == [("eth0", "1Gbit"), ("eth1", "20Mbit")]
    assert "as many as --nics" in cluster.rig("--count", "1", "--rate", "1gbit,20mbit", "--", "true").stderr


def test_a_round_trip_is_delayed_four_times(cluster):
    cluster.needs("wirefilter")
    done = cluster.rig("--count", "2", "--delay", "25", "--", sys.executable, "-c", ROUND_TRIP, "1")
    assert float(done.stdout) > 0.095
