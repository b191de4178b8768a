"""What test_interfaces.py and test_faults.py show of the engine holds for the plugin's tables and for PyTorch too."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from obstacles import DECOYS, IPV6, NO_IPV4, NO_IPV6, firewall, hosts_file

FULL = "TEST_FULL" in os.environ
MEBIBYTE = 1 << 20
SLOW_LINKS = ("--rate", "100mbit")
TABLES = ["ring", "collnet"]
WAYS = [*TABLES, "backend"]


def ways(every: list[str], sample: list[str]):
    return pytest.mark.parametrize("way", every if FULL else sample)


def python(script: str) -> str:
    return shlex.join([sys.executable, str(Path(__file__).with_name(script))])


def job(way: str, operations: int) -> str:
    """At least so many checked all-reduces of 1 MiB."""
    if way == "backend":
        return f"OMP_NUM_THREADS=1 {python('backend_job.py')} {operations}"
    return f"all_reduce_perf --via {way} -b 1M -e 1M -n 1 -w 0 -c {operations // 2}"


def behind_the_firewall(way: str) -> str:
    """The way's listener gets port 31002. A perf program's own messages take the open port before it."""
    return f"SENNIT_PORT_RANGE={31001 if way in TABLES else 31002}-31002"


@pytest.mark.parametrize("way", ["engine", *WAYS])
def test_a_job_finds_its_way_among_many_obstacles(cluster, way):
    """The hosts have one name, which means loopback, one NCCL_HOSTID, decoys and a firewall. One has no IPv6."""
    cluster.needs("nft")
    obstacles = [
        DECOYS,
        "hostname twin",
        hosts_file("127.0.0.1 localhost", "127.0.1.1 twin"),
        firewall("drop"),
        f"if ((RANK == 1)); then {NO_IPV6}; else {IPV6.replace('eth0', 'wire0')}; fi",
    ]
    command = f"NCCL_HOSTID=twin SENNIT_PORT_RANGE=31000-31001 {job(way, 6)}"
    for rank, host in enumerate(cluster.passes(2, command, "--setup", "\n".join(obstacles))):
        assert host.sent.pop(f"wire{rank}") > 4 * MEBIBYTE
        assert sum(host.sent.values()) < MEBIBYTE / 8


@ways(WAYS, ["ring"])
def test_ipv6_alone_is_enough(cluster, way):
    cluster.passes(2, f"MASTER_ADDR=fd77::1 {job(way, 2)}", "--setup", f"{IPV6}; {NO_IPV4}")


@ways(["engine", *WAYS], ["collnet"])
def test_ranks_share_memory_where_dev_shm_is_full(cluster, way):
    full = "mount -t tmpfs -o size=4k none /dev/shm; head -c 4096 /dev/zero >/dev/shm/full"
    two_ranks = f"export WORLD_SIZE=2; RANK=1 {job(way, 6)} & {job(way, 6)} && wait $!"
    (host,) = cluster.passes(1, two_ranks, "--setup", full)
    assert sum(host.sent.values()) < MEBIBYTE / 8


@ways(["engine", *TABLES], ["collnet"])
def test_killed_ranks_leave_no_file(cluster, way):
    kills = f"""mkdir folder; cd folder; export TMPDIR=$PWD HOME=$PWD
        for delay in 0.005 0.01 0.02 0.04 0.08 0.16 0.32; do
          timeout -s KILL $delay all_reduce_perf --via {way} --ranks 8 -b 1M -e 1M -N 0 &>/dev/null; echo $?
        done 2>/dev/null
        find /dev/shm . -mindepth 1"""
    (host,) = cluster.run(1, kills)
    assert host.output.split() == ["137"] * 7


def test_killed_pytorch_ranks_leave_no_file(cluster):
    """They are killed once they share memory."""
    kill = f"""export WORLD_SIZE=2
        RANK=1 {job("backend", 100_000)} &>/dev/null & second=$!
        {job("backend", 100_000)} &>/dev/null & first=$!
        until grep -q ' rw-s .*sennit' /proc/$first/maps; do kill -0 $first || exit; sleep 0.05; done
        {{ kill -KILL $first $second; wait $first; echo $?; wait; }} 2>/dev/null
        find /dev/shm -mindepth 1"""
    (host,) = cluster.run(1, kill)
    assert host.output.split() == ["137"]


@ways(WAYS, ["ring"])
@pytest.mark.parametrize("verdict", ["reject with tcp reset", "drop"])
def test_a_blocked_port_is_named_with_its_cure(cluster, way, verdict):
    cluster.needs("nft")
    command = f"SENNIT_TIMEOUT=5 {behind_the_firewall(way)} {job(way, 2)}"
    for host in cluster.run(2, command, "--setup", firewall(verdict)):
        assert host.status != 0
        assert re.search(r"10\.77\.0\.[12]:31002.*SENNIT_PORT_RANGE", host.output), host.output


@ways(["engine", *WAYS], ["collnet"])
def test_a_route_that_is_missing_at_first_is_tried_again(cluster, way):
    cluster.needs("nft")
    mend = "until nft list ruleset | grep -q 'packets [1-9]'; do sleep 0.2; done; sleep 1; nft flush ruleset"
    command = f"({mend}) & {behind_the_firewall(way)} {job(way, 2)}"
    cluster.passes(2, command, "--setup", firewall("counter reject with icmpx no-route"))


@ways(["engine", *WAYS], ["collnet"])
def test_a_port_scan_changes_nothing(cluster, way):
    """Rank 1 starts once rank 0 has been scanned. The backend's rendezvous is PyTorch's, and is left alone."""
    ports = "31000 31001" if way == "backend" else "29500 31000 31001"
    late = "" if way == "backend" else "((RANK == 0)) || until [[ -e 10.77.0.1:29500 ]]; do sleep 0.05; done;"
    scan = f"{python('port_scan.py')} status0 10.77.0.1,10.77.0.2 {ports}"
    hosts = cluster.passes(2, f"{late} SENNIT_PORT_RANGE=31000-31001 {job(way, 12)}", *SLOW_LINKS, meanwhile=scan)
    assert not any("warning" in host.output for host in hosts)
    assert (cluster.folder / f"10.77.0.2:{31001 if way in TABLES else 31000}").exists(), "the scan never reached it"


@ways(WAYS, ["ring"])
def test_an_outage_in_mid_run_loses_nothing(cluster, way):
    # The port is cut from the bridge's side, which loses packets without a word to the host.
    flap = "await_traffic; ip link set host1-eth0 nomaster; sleep 3; test ! -e status1"
    cluster.passes(2, job(way, 16), *SLOW_LINKS, meanwhile=f"{flap}; ip link set host1-eth0 master br0")


@ways(WAYS, ["collnet"])
def test_a_host_that_falls_silent_is_named(cluster, way):
    silence = "await_traffic; ip link set host1-eth0 nomaster"
    survivor, lost = cluster.run(2, f"SENNIT_TIMEOUT=3 {job(way, 100_000)}", *SLOW_LINKS, meanwhile=silence)
    assert survivor.status != 0 and lost.status != 0
    assert re.search(r"rank 1|on host1", survivor.output.split("#wrong")[-1]), survivor.output


@ways(["engine", *WAYS], ["collnet"])
def test_hosts_may_differ_in_nics_cores_and_streams(cluster, way):
    differences = f"""
        if ((RANK == 1)); then taskset -pc {min(os.sched_getaffinity(0))} $$; fi
        if ((RANK == 2)); then export SENNIT_TCP_STREAMS=3 SENNIT_THREADS=2; fi"""
    sweep = job(way, 6) if way == "backend" else f"all_reduce_perf --via {way} -b 4 -e 4M -f 2 -n 1 -w 0"
    cluster.passes(3, f"{differences}\n{sweep}", "--nics", "2", "--setup", "((RANK != 0)) || ip link delete eth1")
