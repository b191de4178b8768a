"""Rails are cut at random moments of checked all-reduces: no wrong element, no hang, and each rail is taken back.

bench/cuts makes the cuts and the checks. A failure names its seed, which TEST_SEED sets.
"""

import os
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench.cuts.networks import Guest, Hosts
from bench.cuts.start import Plan, run_cuts
from bench.launch import Launcher
from bench.results import FailedError, SkippedError

FULL = "TEST_FULL" in os.environ
BUILD = Path(os.environ.get("BUILD", "build")).resolve()
SEED = int(os.environ.get("TEST_SEED") or random.randrange(1 << 30))

pytestmark = pytest.mark.timeout(1500 if FULL else 400)
needs_nft = pytest.mark.skipif(
    not shutil.which("nft", path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), reason="nft is not installed"
)


def survive(*jobs: dict) -> set[str]:
    """Runs the jobs side by side, and returns the kinds of cut that they met."""
    plans = [Plan(seed=SEED + index, **job) for index, job in enumerate(jobs)]
    try:
        with ThreadPoolExecutor(len(plans)) as pool:
            results = list(pool.map(lambda plan: run_cuts(plan, BUILD, Launcher(), {"SENNIT_LOG": "info"}), plans))
    except SkippedError as reason:
        pytest.skip(str(reason))
    except FailedError as failure:
        pytest.fail(f"with TEST_SEED={SEED}: {failure}", pytrace=False)
    assert [len(cuts) for cuts in results] == [plan.cuts for plan in plans]
    return {cut.kind for cuts in results for cut in cuts}


def test_the_job_notices_a_wrong_sum():
    # With seeds of their own, the ranks add values that the other does not expect.
    with pytest.raises(FailedError, match="WRONG sum"):
        Launcher().ranks(2, ["sh", "-c", 'exec "$0" --largest 4 --seed $RANK', str(BUILD / "bench/rounds")], {})


@needs_nft
def test_tcp_goes_on_over_the_other_nic_and_takes_the_first_back():
    effort = {"cuts": 25, "flaps": 6} if FULL else {"cuts": len(Hosts.kinds), "flaps": 2}
    assert survive(*({"hosts": hosts, **effort} for hosts in [2, 3] * (2 if FULL else 1))) == set(Hosts.kinds)


@needs_nft
def test_small_messages_move_to_a_nic_that_was_idle():
    effort = {"cuts": 18, "flaps": 6} if FULL else {"cuts": len(Hosts.kinds)}
    assert survive(*({"hosts": hosts, "small": True, **effort} for hosts in (2, 3))) == set(Hosts.kinds)


def test_verbs_goes_on_over_the_other_port_and_takes_the_first_back():
    jobs = [{"cuts": 50, "flaps": 5}] * 2 if FULL else [{"cuts": len(Guest.kinds), "flaps": 1}]
    assert survive(*jobs) == set(Guest.kinds)


def test_tcp_stands_in_for_the_only_verbs_rail_until_it_returns():
    assert survive({"rails": 1, **({"cuts": 10, "flaps": 5} if FULL else {"cuts": 2})})
