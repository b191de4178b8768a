"""`sennit doctor` between hosts: each fault of a link is found, and blamed on the right interface."""

import json
import re

# So slow that a busy machine still fills them.
RATE = ("--rate", "40mbit")


def examine(cluster, count, *options, before="", prefix=""):
    """The exit status, the findings on links as (level, subnet, words), and the whole report."""
    hosts = cluster.run(count, f"{prefix} sennit doctor --json 2>stderr$RANK", *RATE, *options, before=before)
    assert len({host.status for host in hosts}) == 1, hosts
    report = json.loads(hosts[0].output)
    links = [one for one in report["findings"] if one["subject"].startswith("links on ")]
    return hosts[0].status, [(one["level"], one["subject"].split()[-1], one["found"]) for one in links], report


def saying(links, words):
    return [link for link in links if words in link[2]]


def test_every_path_of_every_nic_is_timed(cluster):
    status, links, report = examine(cluster, 3, "--nics", "2", "--setup", "mount -t tmpfs -o size=64m none /dev/shm")
    assert status == 0 and [subnet for _, subnet, _ in links] == ["10.77.0.0/24", "10.77.1.0/24"]
    assert all(re.match(r"6 paths carry \d+ to \d+ Mb/s", words) for _, _, words in links), links
    findings = {(one["level"], one["subject"], one["found"].split(";")[0]) for one in report["hosts"][1]["findings"]}
    assert ("ok", "interfaces", "eth1: 10.77.1.2, 10000 Mb/s, MTU 1500") in findings
    assert ("warning", "/dev/shm", "64 MiB are free") in findings


def test_a_slow_link_is_pointed_at(cluster):
    slow = "tc -netns host2 qdisc replace dev eth0 root tbf rate 2mbit burst 8k latency 200ms"
    status, ((level, _, words),), _ = examine(cluster, 4, before=slow)
    assert (status, level) == (0, "warning")
    assert re.search(r"the fault is at [^:]*eth0 of host2 \(rank 2\)", words), words


def test_a_link_that_is_slow_both_ways_is_told_by_its_nominal_speed(cluster):
    status, ((level, _, words),), _ = examine(cluster, 2)
    assert (status, level) == (0, "warning") and words.endswith("far below their interfaces' 10000 Mb/s")


def test_unequal_nominal_speeds_are_named(cluster):
    """A veth's speed cannot be set, so a file is laid over the one that tells it."""
    (cluster.folder / "speed").write_text("40\n")
    _, links, _ = examine(cluster, 2, prefix="((RANK == 0)) || mount --bind speed /sys/class/net/eth0/speed;")
    ((level, _, words),) = saying(links, "own speeds differ")
    assert level == "warning" and "40 Mb/s on eth0 of host1 (rank 1); 10000 Mb/s on eth0 of host0" in words
    assert saying(links, "far below") == []


def test_a_dead_nic_beside_a_living_one_is_a_warning(cluster):
    status, links, _ = examine(cluster, 3, "--nics", "2", before="ip link set host1-eth1 nomaster")
    ((level, subnet, words),) = saying(links, "cannot connect")
    assert (status, level, subnet) == (0, "warning", "10.77.1.0/24")
    assert "the fault is at eth1 of host1 (rank 1): " in words and "10.77.1.2:" in words


def test_a_switch_port_that_drops_jumbo_frames_is_an_error(cluster):
    """A NIC cuts TCP's batches into packets. A veth would pass them on whole, through a port of any MTU."""
    ports = "ip link set host0-eth0 mtu 9000; ip link set host1-eth0 mtu 9000"
    status, links, _ = examine(cluster, 3, "--setup", "ip link set eth0 mtu 9000 gso_max_segs 1", before=ports)
    ((level, _, words),) = saying(links, "drop full-sized packets")
    assert (status, level) == (1, "error") and "the fault is at eth0 of host2 (rank 2): " in words


def test_unequal_mtus_are_named(cluster):
    _, links, _ = examine(cluster, 2, before="ip -netns host1 link set eth0 mtu 1400")
    ((level, _, words),) = saying(links, "MTUs differ")
    assert level == "warning" and words.endswith("1400 on eth0 of host1 (rank 1); 1500 on eth0 of host0 (rank 0)")


def test_one_rank_speaks_for_each_host(cluster):
    both = "export WORLD_SIZE=4; RANK=$((RANK * 2 + 1)) sennit doctor >/dev/null & RANK=$((RANK * 2))"
    status, ((_, _, words),), _ = examine(cluster, 2, prefix=both)
    assert status == 0 and words.startswith("2 paths carry")
