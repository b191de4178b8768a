"""Reduction servers on hosts of their own: what they save by the interfaces' counters, and how they are lost."""

import shlex
import sys
from pathlib import Path

import pytest

WITH_SERVERS = Path(__file__).parents[1] / "rig/with-servers"
MEBIBYTE = 1 << 20
PERF, PERF_BYTES = "all_reduce_perf -b 4M -e 4M -n 1 -w 0 --via", 6 * 4 * MEBIBYTE  # it makes six sums
LONG_PERF = "all_reduce_perf -b 2M -e 2M -n 3 -w 0 -c 8 --via"
LOST = "carrying on without the reduction server"


def shares_sent(hosts, size):
    return [host.sent["eth0"] / size for host in hosts]


@pytest.mark.parametrize("via", ["engine", "collnet"])
@pytest.mark.parametrize(("servers", "wire", "share"), [(4, "exact", 1), (2, "exact", 1.2), (4, "bf16", 0.5)])
def test_every_link_carries_less_than_the_rings_one_and_a_half(cluster, via, servers, wire, share):
    hosts = cluster.passes(4 + servers, f"SENNIT_WIRE={wire} {WITH_SERVERS} {servers} {PERF} {via}")
    assert shares_sent(hosts, PERF_BYTES) == pytest.approx([1.03 * share] * len(hosts), rel=0.05)
    assert not any(LOST in host.output for host in hosts)


def test_small_sums_do_not_go_to_the_servers(cluster):
    hosts = cluster.passes(6, f"{WITH_SERVERS} 3 all_reduce_perf -b 8 -e 64K -f 2 -n 5")
    assert max(host.sent["eth0"] for host in hosts[3:]) < 50_000 < MEBIBYTE < hosts[0].sent["eth0"]


DROP = """ip netns exec host4 nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; };
  add rule ip cut in ip saddr 10.77.0.3 drop'"""
FAULTS = {
    "killed": "kill -KILL $(</run/servers/host4)",
    "ended": "kill -TERM $(</run/servers/host4)",
    "stopped": "kill -STOP $(</run/servers/host4)",
    "unplugged": "ip link set host4-eth0 down",
    "cut off from one worker": DROP,
}


@pytest.mark.parametrize(
    ("fault", "via"), [*((fault, "engine") for fault in FAULTS), ("killed", "collnet"), ("stopped", "collnet")]
)
def test_a_server_that_is_lost_in_mid_run_is_named_once_and_changes_no_result(cluster, fault, via):
    if "nft" in FAULTS[fault]:
        cluster.needs("nft")
    command = f"SENNIT_TIMEOUT=12 {WITH_SERVERS} 2 {LONG_PERF} {via}"
    hosts = cluster.passes(5, command, "--rate", "200mbit", meanwhile=f"await_traffic; {FAULTS[fault]}")
    assert [host.output.count(LOST) for host in hosts[:3]] == [1, 0, 0], hosts[0].output
    assert f"{LOST} 10.77.0.5:29600: " in hosts[0].output
    assert hosts[3].sent["eth0"] > 2 * hosts[4].sent["eth0"] > MEBIBYTE


def test_a_worker_that_cannot_reach_a_server_from_the_start_takes_it_from_all(cluster):
    cluster.needs("nft")
    hosts = cluster.passes(5, f"SENNIT_TIMEOUT=12 {WITH_SERVERS} 2 {PERF} engine", before=DROP)
    assert [host.output.count(LOST) for host in hosts[:3]] == [1, 0, 0], hosts[0].output
    assert "a firewall must let its SENNIT_PORT_RANGE through (seen by rank 2)" in hosts[0].output


TRAINING = """
import torch, torch.distributed as dist
import sennit
dist.init_process_group("sennit")

def train(wrap):
    torch.manual_seed(0)
    module = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(2)))
    model = wrap(torch.nn.parallel.DistributedDataParallel(module))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(dist.get_rank())
    for step in range(10):
        if step == 5:
            dist.barrier()
            before = sent()
        model(torch.randn(4, 512)).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
    weights = torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
    dist.barrier()
    print("sent", (sent() - before) / 5 / weights.nbytes)
    return weights

def sent():
    with open("/sys/class/net/eth0/statistics/tx_bytes") as counter:
        return int(counter.read())

torch.testing.assert_close(train(lambda model: model), train(sennit.overlap))
"""


def test_ddp_and_the_overlap_layer_send_their_gradients_once(cluster):
    job = shlex.join([sys.executable, "-c", TRAINING])
    for host in cluster.run(8, f"{WITH_SERVERS} 4 {job}", "--rate", "200mbit")[:4]:
        assert host.status == 0, host.output
        shares = [float(line.split()[1]) for line in host.output.splitlines() if line.startswith("sent ")]
        assert len(shares) == 2 and max(shares) < 1.35, host.output
