"""The GoogleTest suites over real verbs. Their ranks share one device, whose packets a hairpin sends over the pair."""

import os
import re

import pytest

FULL = "TEST_FULL" in os.environ
MIB = 1 << 20
LIMIT = 800

pytestmark = pytest.mark.timeout(LIMIT + 180)


def run_suite(guest, wire, program, patterns, shard=0, shards=1):
    """The programs' own full counts are too much for an emulator."""
    variables = f"TEST_VERBS=1 GTEST_SHARD_INDEX={shard} GTEST_TOTAL_SHARDS={shards}"
    command = f"env --unset TEST_FULL {variables} {program} --gtest_filter='{':'.join(patterns)}'"
    case = guest.run(f"rdma link delete rxe1; hairpin; {wire.setup} {command}", limit=LIMIT)
    assert re.search(r"\[  PASSED  \] [1-9]", case.output), str(case)
    case.expect_verbs_carried(MIB)
    wire.expect_felt(case)


def test_conformance(guest, wire):
    sample = ["EverySize*", "Ordered*", "RandomTraffic*", "Cancelled*"]
    names = sample if wire.lossy and not FULL else ["*"]
    run_suite(guest, wire, "net_test", [f"*Conformance.{name}/Verbs" for name in names])


@pytest.mark.parametrize("shard", range(4) if FULL else [0])
def test_contract(guest, wire, shard):
    cases = [13, 15, 37] if wire.lossy else [12, 13, 14, 15, 16, 18, 19, 21, 22, 37, 42]
    sample = [f"Net.Case{case}_*_verbs:CollNet.Case{case}_*_verbs" for case in cases]
    everything = ["*_verbs", "Devices.*/v12", "Heads.*/v12"]
    run_suite(guest, wire, "contract_test", everything if FULL else sample, shard, 4 if FULL else 1)


def test_collectives(guest, wire):
    sample = ["PointToPoint.TagsAreReceivedInAnyOrder/*"]
    more = ["PointToPoint.*", "Held.OwnersRead*", "Mismatch.CountsThatAreClose/*", "Endings.AbortWakes*"]
    run_suite(guest, wire, "collectives_test", sample + FULL * more)


def test_changed_pages_never_go_by_a_stale_registration(guest, clean_wire):
    run_suite(guest, clean_wire, "collectives_test", ["Remapping.*"])


@pytest.mark.parametrize(
    "case",
    ["ALivingChildDoesNotHideItsParentsDeath", "AChildThatExitsDisturbsNobody"]
    + FULL * ["EverySurvivorNamesAKilledRank"],
)
def test_killed_and_forked_ranks(guest, clean_wire, case):
    run_suite(guest, clean_wire, "collectives_test", [f"Processes.{case}/*"])
