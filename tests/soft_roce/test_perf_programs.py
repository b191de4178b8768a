"""Every collective between hosts, through the engine and through the plugin's tables."""

import os

import pytest

FULL = "TEST_FULL" in os.environ
MIB = 1 << 20

PROGRAMS = "all_reduce all_gather reduce_scatter broadcast reduce gather scatter alltoall alltoallv sendrecv hypercube"
RUNS = [(program, "engine") for program in PROGRAMS.split()]
RUNS += [(program, "ring") for program in (PROGRAMS.split() if FULL else ["all_reduce", "alltoall"])]
RUNS += [(program, "collnet") for program in ["all_reduce"] + FULL * ["all_gather", "reduce_scatter"]]
VERBS = "SENNIT_TRANSPORT=verbs\n"
# Enough packets that some are all but sure to be lost.
SIZES = "-b 32 -e 1M -f 32 -n 1 -w 0 -c 3"


@pytest.mark.parametrize(("program", "via"), RUNS)
def test_two_hosts(guest, wire, program, via):
    case = guest.run(f"{wire.setup} {VERBS} ranks 2 {program}_perf --via {via} {SIZES}")
    case.expect_right_results()
    case.expect_verbs_carried(MIB)
    wire.expect_felt(case)


@pytest.mark.parametrize("via", ["engine"] + FULL * ["ring", "collnet"])
def test_four_hosts(guest, wire, via):
    case = guest.run(f"{wire.setup} {VERBS} ranks 4 all_reduce_perf --via {via} -b 512 -e 512K -f 32 -n 1 -w 0")
    case.expect_right_results()
    case.expect_verbs_carried(4 * MIB)
    wire.expect_felt(case)


def test_loss_is_ridden_out_with_the_default_timeout(guest):
    # Only one way, since each lost last packet waits 4 s.
    case = guest.run(
        f"{VERBS} tc qdisc add dev ve0 root netem loss 1%; ranks 2 broadcast_perf -b 512K -e 512K -n 1 -w 0"
    )
    case.expect_right_results()
    # A loss that only the timeout would repair costs the rail instead, and TCP finishes the job.
    if "it went silent" not in str(case):
        case.expect_verbs_carried(MIB)
    assert case.dropped > 0


def test_with_no_setting_both_rails_take_over_from_tcp(guest):
    # Unshaped, both rails wait for one emulated CPU, so the second adds nothing and may come up after the job's end.
    shape = "for end in ve{0..3}; do tc qdisc add dev $end root tbf rate 40mbit burst 64k latency 10s; done\n"
    case = guest.run(f"{guest.SLOW_TCP} {shape} ranks 2 all_reduce_perf -b 4M -e 4M -n 2 -w 0", pairs=2)
    case.expect_right_results()
    case.expect_verbs_carried(16 * MIB)
    assert min(case.counter(f"ve{end}", "tx_bytes") for end in range(4)) > 2 * MIB, str(case)


def test_reduction_servers_work_over_verbs_and_one_may_die(guest):
    script = f"""{VERBS} export SENNIT_ALGORITHM=servers SENNIT_SERVERS=localhost:29600,localhost:29601
        for n in 0 1; do
          as-rank $((4 + n)) 6 SENNIT_LOG=info sennit serve --port 2960$n &>server$n &
          until grep -qs listening server$n; do sleep 0.2; done
        done
        (until (($(</sys/class/net/ve1/statistics/tx_bytes) > 1 << 20)); do sleep 0.1; done; kill -KILL $!) &
        ranks 3 all_reduce_perf -b 512K -e 512K -n 2 -w 0 -c 3
        until grep -q "no longer serving.* after [1-9]" server0; do sleep 0.2; done"""
    case = guest.run(script, limit=240)
    case.expect_right_results()
    case.expect_verbs_carried(8 * MIB)
    assert case.ranks[0].output.count("carrying on without the reduction server") == 1, str(case)
    assert "server localhost:29601" in case.ranks[0].output
