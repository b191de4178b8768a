"""With no settings, ranks find the interfaces and addresses that reach each other."""

import pytest
from obstacles import DECOYS, IPV6, NO_IPV4, NO_IPV6, hosts_file

MEBIBYTE = 1 << 20
# Each rank sends at least a mebibyte in each of the operations, of which there are more than four.
PERF = "all_reduce_perf -b 1M -e 1M -n 2"


def test_bridges_tunnels_and_link_local_interfaces_carry_nothing(cluster):
    hosts = cluster.passes(3, f"SENNIT_LOG=info {PERF}", "--setup", DECOYS)
    for rank, host in enumerate(hosts):
        assert f"best first: wire{rank} " in host.output
        assert host.sent.pop(f"wire{rank}") > 4 * MEBIBYTE
        assert sum(host.sent.values()) < MEBIBYTE / 8


def test_a_best_nic_that_leads_nowhere_is_passed_over(cluster):
    for host in cluster.passes(2, f"MASTER_ADDR=10.77.1.1 {PERF}", "--nics", "2", before="ip link set br0 down"):
        assert host.sent["eth1"] > 4 * MEBIBYTE


def test_a_hosts_own_name_may_map_to_loopback(cluster):
    setup = hosts_file("127.0.1.1 host$RANK", "$( ((RANK == 0)) || echo 10.77.0.1 host0)")
    cluster.passes(2, f"MASTER_ADDR=host0 {PERF}", "--setup", setup)


def test_a_hosts_own_name_need_not_resolve(cluster):
    cluster.passes(2, PERF, "--setup", hosts_file("127.0.0.1 localhost"))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_loopback_alone_serves_a_local_job(cluster, transport):
    cluster.passes(1, f"SENNIT_TRANSPORT={transport} {PERF} --ranks 2", "--setup", "ip link delete eth0")


@pytest.mark.parametrize(
    ("setup", "master"),
    [
        pytest.param(f"{IPV6}; {NO_IPV4}", "fd77::1", id="IPv6 only"),
        pytest.param(NO_IPV6, "10.77.0.1", id="IPv6 off"),
        pytest.param(f"if ((RANK == 0)); then {IPV6}; else {NO_IPV6}; fi", "both", id="dual stack and IPv4"),
        pytest.param(f"if ((RANK == 1)); then {IPV6}; else {NO_IPV6}; fi", "both", id="IPv4 and dual stack"),
        pytest.param(f"{IPV6}; if ((RANK == 1)); then {NO_IPV4}; fi", "both", id="dual stack and IPv6"),
    ],
)
def test_ranks_use_a_family_that_both_have(cluster, setup, master):
    names = hosts_file("fd77::1 both", "10.77.0.1 both")
    cluster.passes(2, f"MASTER_ADDR={master} {PERF}", "--setup", f"{setup}; {names}")


def test_a_mistyped_interface_on_one_host_is_reported_on_all(cluster):
    for host in cluster.run(2, f"NCCL_SOCKET_IFNAME=eth$((RANK * 7)) {PERF}"):
        assert host.status != 0
        assert "NCCL_SOCKET_IFNAME='eth7'" in host.output
        assert "eth0 (10.77.0.2)" in host.output


def test_two_nics_share_the_payload(cluster):
    for host in cluster.passes(2, "all_reduce_perf -b 4M -e 4M -n 5", "--nics", "2", "--rate", "200mbit"):
        first, second = host.sent["eth0"], host.sent["eth1"]
        assert min(first, second) > (first + second) / 4
