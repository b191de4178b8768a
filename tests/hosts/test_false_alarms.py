"""A rail that is only slow, far or held up is not given up."""

import pytest

# The log tells of every stream that breaks, and of every rail that is given up.
PERF = "echo $$ >pid$RANK; SENNIT_LOG=debug exec all_reduce_perf -n 1 -w 0"


def expect_no_loss(hosts):
    for host in hosts:
        assert "connected to" in host.output, "the log is off"
        assert not any(sign in host.output for sign in ("broke", "silent", "warning")), host.output
        assert host.sent["eth1"] > 128 << 10, "the second rail was never used"


@pytest.mark.parametrize("rates", ["10mbit", "200mbit,10mbit"])
def test_slow_rails_are_kept(cluster, rates):
    size = "2M" if rates == "10mbit" else "16M"
    expect_no_loss(cluster.passes(2, f"{PERF} -b {size} -e {size}", "--nics", "2", "--rate", rates))


def test_distant_rails_are_kept(cluster):
    cluster.needs("wirefilter")
    expect_no_loss(cluster.passes(2, f"{PERF} -b 1M -e 1M", "--nics", "2", "--delay", "40"))


def test_the_rails_of_a_peer_that_was_stopped_are_kept(cluster):
    stop = "await_traffic; kill -STOP $(<pid1); sleep 3; test ! -e status0; kill -CONT $(<pid1)"
    expect_no_loss(cluster.passes(3, f"{PERF} -b 2M -e 2M -c 8", "--nics", "2", "--rate", "100mbit", meanwhile=stop))
