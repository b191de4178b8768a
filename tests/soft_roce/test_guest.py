"""The rig itself, since the other tests and a benchmark rest on it."""

import os
import subprocess
from pathlib import Path

import pytest

RIG = Path(__file__).parents[1] / "rig/guest"
PING_PONG = """
ping_pong() {
  ibv_rc_pingpong --ib-dev rxe0 --gid-idx $1 --iters 100 --size 4096 --events --chk &
  until grep -qE ':4853 [0:]+ 0A ' /proc/net/tcp*; do sleep 0.1; done
  ibv_rc_pingpong --ib-dev ${2:-rxe1} --gid-idx $1 --iters 100 --size 4096 --events --chk 127.0.0.1 &
  # If the last acknowledgement is lost, the end that has not yet exited waits for ever.
  wait -n
  [[ -n ${LOSSY:-} ]] || wait -n
}
"""


def rig(*arguments, **options):
    done = subprocess.run([RIG, *arguments], capture_output=True, text=True, timeout=200, **options)
    if done.returncode == 77:
        pytest.skip(done.stderr.strip())
    return done


def test_streams_variables_and_status_pass_through_and_one_folder_is_writable(tmp_path):
    (tmp_path / "open").mkdir()
    script = 'cat; echo "$WORDS" >&2; ls /sys/class/net >open/links; touch closed 2>&-; exit 7'
    arguments = ["--pairs", "2", "--input", "--write", "open", "--", "bash", "-c", script]
    done = rig(*arguments, cwd=tmp_path, input="in\n", env=os.environ | {"WORDS": "it's $(two)\nlines"})
    assert (done.returncode, done.stdout, done.stderr) == (7, "in\n", "it's $(two)\nlines\n")
    assert (tmp_path / "open/links").read_text().split() == ["lo", "ve0", "ve1", "ve2", "ve3"]
    assert not (tmp_path / "closed").exists()


def test_the_limit_ends_a_run():
    assert rig("--limit", "1", "--", "sleep", "100").returncode == 124


def test_without_a_kernel_it_names_the_cure(tmp_path):
    rig("--limit", "0.01", "--", "true")  # skips where more than the kernel is missing
    done = subprocess.run([RIG, "true"], env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, capture_output=True)
    assert done.returncode == 77
    assert b"tools/install-deps test" in done.stderr


def test_verbs_cross_the_pair_where_netem_strikes_them(guest):
    case = guest.run(PING_PONG + "tc qdisc add dev ve0 root netem loss 5%; LOSSY=1 ping_pong 1")
    assert min(case.counter(end, "tx_bytes") for end in ("ve0", "ve1")) > 100 * 4096
    assert case.dropped > 0


def test_verbs_cross_the_pair_over_ipv6(guest):
    addresses = "ip address add fd77::1/64 dev ve0; ip address add fd77::2/64 dev ve1"
    case = guest.run(PING_PONG + f"{addresses}; sleep 1; ping_pong 2")
    assert min(case.counter(end, "tx_bytes") for end in ("ve0", "ve1")) > 100 * 4096


def test_a_hairpin_takes_a_devices_own_packets_over_the_pair_for_one_case(guest):
    assert guest.run(PING_PONG + "hairpin; ping_pong 1 rxe0").counter("ve0", "tx_bytes") > 200 * 4096
    assert guest.run(PING_PONG + "ping_pong 1 rxe0").counter("ve0", "tx_bytes") < 4096


def test_each_rank_is_a_host_with_the_devices_of_its_side(guest):
    case = guest.run("report() { echo $RANK/$WORLD_SIZE $NCCL_HOSTID $NCCL_IB_HCA; exit $RANK; }; ranks 3 report", 2)
    assert [(rank.status, rank.output) for rank in case.ranks] == [
        (0, "0/3 host0 =rxe0,rxe2\n"),
        (1, "1/3 host1 =rxe1,rxe3\n"),
        (2, "2/3 host2 =rxe0,rxe2\n"),
    ]


def test_a_case_leaves_no_process_to_the_next(guest):
    guest.run("flock /run/held sleep 100 & until ! flock --nonblock /run/held true; do sleep 0.1; done")
    guest.run("flock --nonblock /run/held true")


def test_the_emulated_processor_runs_the_simd_kernels(guest):
    case = guest.run("kernels_test --gtest_filter='Kernels.Choose*:*avx2_KnownAnswers'")
    assert "[  PASSED  ] 2 tests" in case.output
