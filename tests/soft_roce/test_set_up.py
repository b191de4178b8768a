"""Ports, GIDs, MTUs, locked memory and traffic classes: a job finds its way with no setting, or says what to change."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

FULL = "TEST_FULL" in os.environ
MIB = 1 << 20

ALL_REDUCE = "all_reduce_perf -b 1M -e 1M -n 1 -w 0"


def passes(guest, script, **options):
    """Verbs is demanded, or a short run could end over TCP before its rails are up."""
    case = guest.run(f"SENNIT_LOG=info SENNIT_TRANSPORT=verbs\n{script}", **options)
    case.expect_right_results()
    case.expect_verbs_carried(MIB)
    return case


def expect_rails(case, *of_each_rank):
    """Every rail that a rank logs must match its pattern."""
    for rank, pattern in zip(case.ranks, of_each_rank, strict=True):
        rails = re.findall(r"verbs rail to .* is up: (.*)", rank.output)
        assert rails and all(re.search(pattern, rail) for rail in rails), rank.output


def test_each_host_finds_its_own_gid_index(guest):
    decoys = "for address in 169.254.3.3/16 192.168.9.9/24 10.77.0.1/24; do ip address add $address dev ve0; done"
    case = passes(guest, f"ip -4 address flush dev ve0; {decoys}; ranks 2 {ALL_REDUCE}")
    expect_rails(case, r"rxe0:1 GID 3 \(10\.77\.0\.1\)", r"rxe1:1 GID 1 \(10\.77\.0\.2\)")


def test_an_ipv6_only_fabric_gets_its_routable_gids(guest):
    addresses = "for n in 0 1; do ip -4 address flush dev ve$n; ip address add fd77::$((n + 1))/64 dev ve$n; done"
    case = passes(guest, f"{addresses}; ranks 2 {ALL_REDUCE}")
    expect_rails(case, r"GID 1 \(fd77::1\)", r"GID 1 \(fd77::2\)")


def test_a_port_that_is_down_is_passed_over(guest):
    case = passes(guest, f"ip link set ve0 down; ranks 2 {ALL_REDUCE}", pairs=2)
    expect_rails(case, "rxe2:1", "rxe3:1")


def test_the_gid_can_be_chosen(guest):
    case = passes(guest, f"NCCL_IB_GID_INDEX=0; ranks 2 {ALL_REDUCE}")
    expect_rails(case, r"GID 0 \(fe80:", r"GID 0 \(fe80:")


@pytest.mark.parametrize("larger", [0, 1])
@pytest.mark.parametrize("sizes", ["-b 8 -e 256K -f 8"] + FULL * ["-b 1M -e 64M -f 8"])
def test_both_ends_take_the_smaller_mtu(guest, larger, sizes):
    case = passes(guest, f"ip link set ve{larger} mtu 9000; ranks 2 all_reduce_perf {sizes} -n 1 -w 0", limit=280)
    expect_rails(case, "MTU 1024", "MTU 1024")
    assert all(re.search(r"MTU.*(1024.*4096|4096.*1024)", rank.output) for rank in case.ranks), str(case)


def limited(kibibytes, ranks, command):
    return f"""
        limited() {{
          [[ $RANK == [{ranks}] ]] || exec "$@"
          ulimit -l {kibibytes}
          exec setpriv --bounding-set -ipc_lock "$@"
        }}
        ranks 2 limited {command}"""


LIMITED_RANKS = pytest.mark.parametrize("ranks", ["1", "01"] + FULL * ["0"])
LIMIT_AND_CURE = r"(?=.*\b64 KiB)(?=.*need.*\d+ KiB)(?=.*ulimit -l)"


@LIMITED_RANKS
def test_too_little_locked_memory_puts_both_ends_on_tcp(guest, ranks):
    case = guest.run(limited(64, ranks, ALL_REDUCE))
    case.expect_right_results()
    assert case.counter("lo", "tx_bytes") > 4 * MIB > 100 * case.verbs_bytes
    assert all(re.search(LIMIT_AND_CURE, case.ranks[int(rank)].output) for rank in ranks), str(case)


@LIMITED_RANKS
def test_too_little_locked_memory_is_an_error_where_verbs_is_demanded(guest, ranks):
    case = guest.run("SENNIT_TRANSPORT=verbs" + limited(64, ranks, ALL_REDUCE))
    assert all(rank.status != 0 and re.search(LIMIT_AND_CURE, rank.output) for rank in case.ranks), str(case)


@pytest.mark.parametrize(
    ("transport", "ranks"), [("auto", "1"), ("verbs", "01")] + FULL * [("auto", "01"), ("verbs", "1")]
)
def test_eight_mib_of_locked_memory_carry_larger_buffers(guest, transport, ranks):
    broadcast = limited(8192, ranks, "broadcast_perf -b 9M -e 9M -n 1 -w 0")
    case = guest.run(f"{guest.SLOW_TCP} SENNIT_TRANSPORT={transport} {broadcast}")
    case.expect_right_results()
    case.expect_verbs_carried(27 * MIB)


# The right GID has another index on each side, the MTUs differ, and a second pair of ports is down.
OBSTACLES = """
    ip -4 address flush dev ve0
    for address in 169.254.3.3/16 192.168.9.9/24 10.77.0.1/24; do ip address add $address dev ve0; done
    ip link set ve1 mtu 9000
    ip link set ve2 down
"""
PAST_THE_OBSTACLES = r"rxe0:1 GID 3 .*MTU 1024", r"rxe1:1 GID 1 .*MTU 1024"
TABLES = pytest.mark.parametrize("via", ["ring"] + FULL * ["collnet"])


@TABLES
def test_the_plugins_tables_find_their_way_too(guest, via):
    case = passes(guest, f"{OBSTACLES} ranks 2 {ALL_REDUCE} --via {via}", pairs=2)
    expect_rails(case, *PAST_THE_OBSTACLES)


@TABLES
def test_the_plugins_tables_fall_back_on_tcp_too(guest, via):
    case = guest.run(limited(64, "1", f"{ALL_REDUCE} --via {via}"))
    case.expect_right_results()
    assert case.counter("lo", "tx_bytes") > 4 * MIB > 100 * case.verbs_bytes
    assert re.search(LIMIT_AND_CURE, case.ranks[1].output), str(case)


@pytest.mark.skipif(not FULL, reason="PyTorch takes minutes to start in the guest, so it runs only in make test-full")
@pytest.mark.timeout(1500)
def test_the_backend_trains_with_forked_workers_and_falls_back_on_tcp(guest):
    job = shlex.join([sys.executable, str(Path(__file__).with_name("backend_job.py"))])
    script = f"{OBSTACLES} SENNIT_LOG=info OMP_NUM_THREADS=1 {job} || {{ tail train? add?; false; }}"
    case = guest.run(script, pairs=2, limit=1200)
    assert case.verbs_bytes > 4 * MIB
    for rank, pattern in enumerate(PAST_THE_OBSTACLES):
        assert re.search(pattern, case.read(f"train{rank}"))
    assert re.search(LIMIT_AND_CURE, case.read("add1"))


@pytest.mark.parametrize("ranks", ["01", "1"])
def test_the_traffic_class_marks_every_packet(guest, ranks):
    script = f"""
        nft -f - <<< 'table ip roce {{
          chain arriving {{
            type filter hook prerouting priority 0
            udp dport 4791 ip dscp 26 counter comment "marked"
            udp dport 4791 ip dscp != 26 counter comment "unmarked"
          }}
        }}'
        trap 'nft list table ip roce >rules; nft delete table ip roce' EXIT
        classed() {{ [[ $RANK != [{ranks}] ]] || export NCCL_IB_TC=106; "$@"; }}
        ranks 2 classed {ALL_REDUCE}"""
    counts = re.findall(r'packets (\d+) .*comment "(\w+)"', passes(guest, script).read("rules"))
    packets = {name: int(count) for count, name in counts}
    assert packets["marked"] > 1000 and packets["unmarked"] == 0
