"""Firewalls, outages and silent hosts: a run ends with right sums, or with an error that says who and why."""

import os
import re

import pytest
from obstacles import firewall

FULL = "TEST_FULL" in os.environ

SMALL = "all_reduce_perf -b 64K -e 64K -n 2"
# On SLOW_LINKS this lasts over a second, so a fault can strike in its midst. Every operation of -c is checked.
LONG = "all_reduce_perf -b 1M -e 1M -n 1 -c 8"
SLOW_LINKS = ("--rate", "100mbit")


def test_a_port_range_gets_through_a_firewall(cluster):
    cluster.needs("nft")
    cluster.passes(3, f"SENNIT_PORT_RANGE=31000-31000 {SMALL}", "--setup", firewall("drop"))


def test_the_port_range_covers_a_derived_rendezvous(cluster):
    cluster.needs("nft")
    cluster.passes(2, f"TORCHELASTIC_RUN_ID=none SENNIT_PORT_RANGE=31000-31001 {SMALL}", "--setup", firewall("drop"))


@pytest.mark.parametrize("verdict", ["drop", "reject"] + FULL * ["reject with tcp reset"])
def test_a_blocked_port_is_named_with_its_cure(cluster, verdict):
    cluster.needs("nft")
    for rank, host in enumerate(cluster.run(2, f"SENNIT_TIMEOUT=3 {SMALL}", "--setup", firewall(verdict))):
        peer = 1 - rank
        assert host.status != 0
        assert re.search(rf"rank {peer}.*10\.77\.0\.{peer + 1}:\d+.*SENNIT_PORT_RANGE", host.output), host.output


def test_a_host_that_falls_silent_is_named_by_all_others(cluster):
    # Its link stays up, but no longer leads anywhere.
    silence = "await_traffic; ip link set host1-eth0 nomaster"
    hosts = cluster.run(3, f"SENNIT_TIMEOUT=3 {LONG} -N 0", *SLOW_LINKS, meanwhile=silence)
    assert all(host.status != 0 for host in hosts)
    for survivor in (hosts[0], hosts[2]):
        assert "rank 1" in survivor.output.split("#wrong")[-1], survivor.output


def test_a_rank_that_never_starts_is_named_by_all_others(cluster):
    hosts = cluster.run(3, f"((RANK == 1)) || SENNIT_TIMEOUT=3 {SMALL}")
    for host in (hosts[0], hosts[2]):
        assert host.status != 0
        assert "rank 1 of 3 did not come" in host.output


@pytest.mark.parametrize("link", ["link set host1-eth0"] + FULL * ["-netns host1 link set eth0"])
def test_an_outage_at_start_up_is_ridden_out(cluster, link):
    cluster.passes(2, SMALL, before=f"ip {link} down; sleep 1", meanwhile=f"sleep 2; ip {link} up")


def test_an_outage_that_only_the_rendezvous_sees_is_ridden_out(cluster):
    cluster.passes(2, SMALL, before="ip link set br0 down", meanwhile="sleep 3; ip link set br0 up")


def test_an_outage_in_mid_run_loses_nothing(cluster):
    flap = "await_traffic; ip link set host1-eth0 down; sleep 3; test ! -e status1; ip link set host1-eth0 up"
    cluster.passes(2, LONG, *SLOW_LINKS, meanwhile=flap)


@pytest.mark.parametrize("nic", [0] + FULL * [1])
def test_a_run_survives_the_loss_of_one_of_two_nics(cluster, nic):
    cut = f"await_traffic; test ! -e status1; ip link set host1-eth{nic} nomaster"
    hosts = cluster.passes(2, f"{LONG} -N 2", *SLOW_LINKS, "--nics", "2", meanwhile=cut)
    assert hosts[1].sent[f"eth{1 - nic}"] > 2 * hosts[1].sent[f"eth{nic}"]


def test_too_few_descriptors_at_rank_zero_name_the_limit(cluster):
    ranks = f"""for ((n = 1; n < 24; n++)); do RANK=$n {SMALL} & done
        ulimit -n 24; RANK=0 {SMALL} 2>&1 | tee rank0; status=${{PIPESTATUS[0]}}; wait; exit $status"""
    (host,) = cluster.run(1, f"export WORLD_SIZE=24 SENNIT_TIMEOUT=5; {ranks}")
    assert host.status != 0 and "ulimit -n" in (cluster.folder / "rank0").read_text()
