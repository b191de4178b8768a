"""Every program over every --via, and what each path hands to the library that it drives."""

import json
import re

import pytest
from perf_runs import (
    COLLECTIVES,
    FULL,
    REDUCING,
    ROOTED,
    STAND_INS,
    UNCHECKED_IN_PLACE,
    VIAS,
    all_right,
    watched_plugin,
)

QUICK = "-n 2 -w 0"
SMALL = f"-b 4K -e 4K {QUICK}"
ONCE = "-n 1 -w 0 -c 0"  # four operations in all
KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize("ranks", [1, 2, 3, 4] if FULL else [3])
@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize("name", COLLECTIVES)
def test_every_program_over_every_path(perf, name, via, ranks):
    ranks = (8 if FULL else 4) if name == "hypercube" and ranks == 3 else ranks
    roots = "-r all" if name in ROOTED else ""
    # Small connection buffers make modest sizes wrap them many times.
    variables = {"NCCL_BUFFSIZE": 128 * KIB, "SENNIT_TRANSPORT": "tcp" if ranks % 2 == 0 else "auto"}
    run = perf(f"{name} --ranks {ranks} --via {via} -b 5 -e 2M -f 23 -u 1 {QUICK} {roots}", **variables)
    assert all_right(run, name) and f"--via {via.split()[0]}: " in run.out


@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize(("name", "ranks"), list(zip(REDUCING, (3, 2, 5), strict=True)))
def test_every_type_and_reduction(perf, name, ranks, via):
    run = perf(f"{name} --ranks {ranks} --via {via} -b 9000 -e 9000 -n 1 -w 0 -d all -o all")
    assert len(run.rows) == 12 * 6 and all_right(run, name)


def test_sums_stay_exact_on_more_ranks_than_a_small_float_can_count(perf):
    assert all_right(perf("all_reduce --via ring -g 11 -b 2K -e 2K -n 1 -w 0 -d f8e5m2 -o all"), "all_reduce")


@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize("name", COLLECTIVES if FULL else ["all_reduce", "hypercube"])
def test_several_ranks_in_a_process(perf, name, via):
    run = perf(f"{name} --ranks 2 -t 2 -g 2 --via {via} -b 1K -e 300K -f 256 -o mulsum {QUICK}", FAKE_CUDA="devices=8")
    assert all_right(run, name)
    assert re.findall(r"#  Rank +(\d)", run.out) == list("01234567")


@pytest.mark.parametrize("via", VIAS)
@pytest.mark.parametrize("flags", ["-z 0 -m 3 -n 30", "-z 1 -m 2", "-z 2", "-z 3 -I 1 -m 2"])
def test_ways_of_waiting(perf, via, flags):
    assert all_right(perf(f"all_reduce --ranks 2 --via {via} -b 64 -e 64K -f 32 -n 3 {flags}"), "all_reduce")


@pytest.mark.parametrize("name", COLLECTIVES)
def test_one_wrong_element_is_caught(perf, name):
    """The last rank is no root, so reduce and gather must also notice a write where there should be none."""
    command = f"{name} --ranks 2 --via nccl -b 2M -e 2M -n 1 -w 0 -c 3 -J r.json"
    run = perf(command, STAND_IN_FAULT="wrong")
    failed = 1 if name in UNCHECKED_IN_PLACE else 2
    assert run.status == 7 and run.all_rows[0].wrong == ["1", "N/A" if failed == 1 else "1"], str(run)
    assert f"# Out of bounds values : {failed} FAILED" in run.lines
    assert json.loads((perf.folder / "r.json").read_text())["out_of_bounds"] == {"count": failed, "okay": "false"}


@pytest.mark.parametrize("via", ["engine", "collnet", "ring"])
def test_wrong_results_are_caught_on_the_host(perf, via):
    spoiler = {"LD_PRELOAD": STAND_INS / "libspoiled-engine.so"} if via == "engine" else watched_plugin()
    run = perf(f"all_reduce --ranks 2 --via {via} -z 2 {SMALL}", STAND_IN_FAULT="wrong", **spoiler)
    assert run.status == 7 and "0" not in run.all_rows[0].wrong, str(run)


@pytest.mark.parametrize(("op", "ulps", "status"), [("sum", 1, 7), ("avg", 2, 0), ("avg", 3, 7)])
def test_only_an_average_has_a_tolerance(perf, op, ulps, status):
    run = perf(f"all_reduce --ranks 2 --via nccl -o {op} {SMALL}", STAND_IN_FAULT="ulp", STAND_IN_ULPS=ulps)
    assert run.status == status, str(run)


@pytest.mark.parametrize("version", range(6, 13))
def test_every_table_version_and_refused_calls(perf, version):
    for name, via in [("all_reduce", "ring"), *((name, "collnet") for name in ("all_reduce", "reduce_scatter"))]:
        command = f"{name} --ranks 2 --via {via} -b 700K -e 700K -n 1 -w 0"
        run = perf(command, STAND_IN_FAULT="refuse", **watched_plugin(version))
        by_collnet = via == "collnet" and (name == "all_reduce" or version >= 8)
        assert all_right(run, name) and f" {'CollNet' if by_collnet else 'net'} 'watched' v{version} " in run.out


@pytest.mark.parametrize(
    ("size", "channels", "calls", "each", "window"),
    [
        (4, 2, 1, 32 * KIB, 1),
        (100 * KIB, 2, 2, 64 * KIB, 2),
        (512 * KIB, 2, 8, 64 * KIB, 8),
        (MIB, 2, 8, 128 * KIB, 8),
        (16 * MIB, 2, 64, 256 * KIB, 8),
        (32 * MIB, 2, 64, 512 * KIB, 8),
        (32 * MIB, 16, 32, MIB, 16),
    ],
)
def test_collnet_gets_the_calls_that_nccl_makes(perf, size, channels, calls, each, window):
    variables = watched_plugin() | {"STAND_IN_NOTES": 1, "NCCL_MIN_NCHANNELS": channels}
    run = perf(f"all_reduce --ranks 2 --via collnet -b {size} -e {size} -o avg {ONCE}", **variables)
    seen = run.notes("iallreduce")
    assert run.rows and [note[:2] for note in seen] == [[str(each // 4), "0"]] * (2 * 4 * calls)
    assert max(int(note[2]) for note in seen) == window
    assert run.notes("regMr") == [[str(8 * MIB * channels)]] * (2 * 2 * channels)
    assert channels > 8 or not run.notes("test of a younger call")


@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "reduce_scatter"])
def test_collnet_with_unequal_groups_of_channels(perf, name):
    variables = {"NCCL_MIN_NCHANNELS": 11, "NCCL_BUFFSIZE": 256 * KIB}
    assert all_right(perf(f"{name} --ranks 3 --via collnet -b 3700K -e 3900K -i 200K -n 1 -w 0", **variables), name)


@pytest.mark.parametrize(
    ("name", "message", "depth"), [("all_reduce", MIB, 4), ("broadcast", MIB // 2, 8), ("sendrecv", MIB // 8, 8)]
)
def test_the_net_gets_the_messages_that_nccl_sends(perf, name, message, depth):
    run = perf(f"{name} --ranks 2 --via ring -b 16M -e 16M {ONCE}", STAND_IN_NOTES=1, **watched_plugin())
    assert run.rows and {int(note[0]) for note in run.notes("isend") + run.notes("irecv")} == {message}
    assert max(int(note[1]) for note in run.notes("irecv")) == 2 * depth


def test_what_collnet_does_not_offer_goes_over_the_net(perf):
    assert (
        "CollNet has no broadcast, so it goes by NCCL's chain" in perf(f"broadcast --ranks 2 --via collnet {SMALL}").out
    )
    variables = watched_plugin() | {"STAND_IN_FAULT": "sums-only", "STAND_IN_NOTES": 1}
    run = perf(f"all_reduce --ranks 2 --via collnet -o all {SMALL}", **variables)
    assert all_right(run, "all_reduce") and "refuses: float/prod float/max float/min" in run.out
    assert {note[1] for note in run.notes("iallreduce")} == {"0"} and run.notes("isend")


@pytest.mark.parametrize(
    ("plugin", "net", "found"),
    [
        ("sennit", "", "'sennit' v12"),
        ("v9", "", "'watched' v9"),
        ("libnccl-net-v7.so", "", "'watched' v7"),
        ("absent,v10,sennit", "", "'watched' v10"),
        ("v10,sennit", "SENNIT", "'sennit' v12"),
    ],
)
def test_plugin_names(perf, plugin, net, found):
    run = perf(
        f"all_reduce --ranks 2 --via ring {SMALL}", NCCL_NET_PLUGIN=plugin, NCCL_NET=net, LD_LIBRARY_PATH=STAND_INS
    )
    assert run.rows and found in run.out


@pytest.mark.parametrize(
    ("variables", "status", "word"),
    [
        ({"NCCL_NET_PLUGIN": "absent"}, 3, "libnccl-net-absent.so"),
        ({"NCCL_NET_PLUGIN": "libm.so.6"}, 3, "no ncclNetPlugin"),
        ({"NCCL_NET_PLUGIN": "none"}, 6, "none"),
        ({"NCCL_NET": "IB"}, 3, "NCCL_NET=IB"),
        ({"NCCL_BUFFSIZE": 5000}, 6, "NCCL_BUFFSIZE"),
        ({"NCCL_TESTS_DEVICE": 99}, 6, "NCCL_TESTS_DEVICE"),
        (watched_plugin() | {"STAND_IN_FAULT": "error"}, 3, "isend of net 'watched'"),
    ],
)
def test_plugin_failures(perf, variables, status, word):
    perf(f"all_reduce --ranks 2 --via ring {SMALL}", **variables).fails(status, word)


@pytest.mark.parametrize("via", ["collnet", "ring", "nccl"])
def test_a_hang_ends_at_the_timeout(perf, via):
    command = f"all_reduce --ranks 2 --via {via} -T 1 {SMALL} -J r.json"
    run = perf(command, STAND_IN_FAULT="hang", **watched_plugin())
    run.fails(4)
    assert run.lines[-1].startswith("# error: ") and json.loads((perf.folder / "r.json").read_text())["errors"] != [""]
