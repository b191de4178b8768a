"""The benchmark's statistics, parsers, choice of settings, launcher and report, on made-up numbers."""

import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench import figures, parsers, race, report, results
from bench.cases import CASES, counters, fewer_bytes, kernels, link, nccl, scale, urgent
from bench.figures import Figure, Verdict
from bench.launch import Launcher
from bench.parsers import Timing
from bench.results import FailedError, Result, Series
from bench.sizes import MIB, SWEEP, name_size, parse_size

OURS_OVER_PEERS = figures.speed_up("ours", "a", "b")
TIMES = [
    Series("ours", 8, [1, 2, 10]),
    Series("a", 8, [4, 4, 4]),
    Series("b", 8, [3, 9, 9]),
    Series("ours", MIB, [1, 1, 1]),
    Series("a", MIB, [9, 9, 9]),
    Series("b", MIB, [8, 8, 8]),
]


def test_a_figure_is_a_ratio_of_medians_with_the_range_of_single_rounds():
    assert figures.at_size(TIMES, OURS_OVER_PEERS, 8) == Figure(2, 0.4, 3)


def test_the_faster_peer_is_taken_at_each_size():
    assert figures.geometric_mean(TIMES, OURS_OVER_PEERS).value == pytest.approx(4)
    assert figures.worst_size(TIMES, OURS_OVER_PEERS) == 8
    assert figures.worst_size(TIMES, OURS_OVER_PEERS, MIB) == MIB
    assert figures.geometric_mean(TIMES, OURS_OVER_PEERS, 2 * MIB) is None


@pytest.mark.parametrize(("count", "expected"), [(1, 1), (100, 99), (101, 100), (300, 297)])
def test_percentile_is_by_nearest_rank(count, expected):
    assert figures.percentile(range(count, 0, -1), 99) == expected


@pytest.mark.parametrize(
    ("value", "relation", "word"),
    [(2, ">=", "met"), (1.999, ">=", "MISSED"), (2, "<=", "met"), (2.1, "<=", "MISSED"), (2, "<", "MISSED")],
)
def test_verdicts(value, relation, word):
    assert Verdict("", Figure(value, 0, 9), relation, 2).word == word


def test_a_target_without_its_sizes_is_not_met():
    series = [Series("sennit", 8, [1]), Series("Open MPI", 8, [1.2])]
    assert [verdict.word for verdict in CASES["shm2"].judge(series)] == ["MISSED", "not measured", "met"]


def test_each_way_with_fewer_bytes_is_held_against_the_ring():
    times = {fewer_bytes.COLLNET: 110, fewer_bytes.ENGINE: 105, fewer_bytes.RING: 200}
    verdicts = CASES["wire"].judge([Series(name, fewer_bytes.SIZE, [us]) for name, us in times.items()])
    assert [verdict.word for verdict in verdicts] == ["MISSED", "met"]


@pytest.mark.parametrize(("algorithm", "word"), [("CollNetChain/Simple", "met"), ("Tree/LL", "MISSED")])
def test_a_gain_counts_only_if_collnet_ran(algorithm, word):
    series = [Series(nccl.COLLNET, nccl.DELAYED_SIZE, [1], algorithm), Series(nccl.SOCKET, nccl.DELAYED_SIZE, [3])]
    assert CASES["delay8"].judge(series)[0].word.startswith(word)


@pytest.mark.parametrize(
    ("times", "word"),
    [([5] * 297 + [99] * 3, "met"), ([5] * 296 + [99] * 4, "MISSED"), ([5] * 299, "MISSED: too few samples")],
)
def test_urgent_percentile_is_over_all_rounds(times, word):
    series = [Series(urgent.P99, 8, [5], pooled=times), Series(urgent.FILL, 8, [800]), Series(link.TCP, 8, [1000])]
    latency, fill = urgent.judge(series)
    assert (latency.word, fill.figure.value, fill.word) == (word, 80, "MISSED")


def test_a_start_lasts_until_the_last_rank_is_ready_and_needs_every_rank():
    output = "\n".join(json.dumps({"ready": 10 + n, "cpu_seconds": n, "sockets": n, "bytes": MIB}) for n in (3, 1))
    found = scale.read(output, 2, launched=9)
    assert [found[name] for name in (scale.START, scale.SOCKETS, scale.MOST_SOCKETS, scale.MEMORY)] == [4, 2, 3, 1]
    with pytest.raises(FailedError, match="2 of 3 ranks"):
        scale.read(output, 3, launched=9)


@pytest.mark.parametrize(
    ("quantity", "law"),
    [(scale.SOCKETS, lambda n: n + 3), (scale.MEMORY, lambda n: 7), (scale.START, lambda n: n * (n + 5))],
)
def test_growth_is_extrapolated(quantity, law):
    assert scale.project(quantity, [law(count) for count in scale.COUNTS]) == pytest.approx(law(1024))


def test_an_extrapolation_does_not_fall():
    assert scale.project(scale.CPU, [9, 8, 7, 6]) == 6


@pytest.mark.parametrize(
    ("cost", "control", "word"), [(0.9, -0.9, "met"), (1, 0, "MISSED"), (0, -1, "MISSED: too noisy to tell")]
)
def test_the_counters_pass_only_if_the_method_could_have_seen_their_cost(cost, control, word):
    series = [
        Series(f"{transport}, {name}", size, [value])
        for transport in counters.TRANSPORTS
        for size in counters.SIZES
        for name, value in ((counters.COUNTED, cost), (counters.CONTROL, control))
    ]
    assert {verdict.word for verdict in counters.judge(series)} == {word}


def test_bus_bandwidth():
    assert link.bus_mbits(125e6, 1e6, 2) == 1000
    assert link.bus_mbits(125e6, 1e6, 4) == 1500


def test_sizes():
    assert [name_size(parse_size(word)) for word in ("8", "2k", "128M")] == ["8 B", "2 KiB", "128 MiB"]
    assert (len(SWEEP), SWEEP[0], SWEEP[-1]) == (13, 8, 128 * MIB)
    for word in ("", "0", "6", "-8", "129M", "1T"):
        with pytest.raises(ValueError, match="multiple of 4"):
            parse_size(word)


PERF_ROW = "  8  2  float  sum  -1  1.4e+05  0.1  0.1  {}  99.5  0.1  0.1  {}"


def test_parsers_read_times():
    assert parsers.sweep('a warning\n{"bytes": 8, "us": 1.5}\n', [8]) == {8: Timing(1.5)}
    assert parsers.perf("# size count\n" + PERF_ROW.format(0, 0), [8]) == {8: Timing(140000)}
    lines = "  8 B  Tree/LL  5.0 us  ok\n  8 B  Ring/LL  90.0 us  ok\n  8 B  Tree/LL  6.0 us  ok\n"
    assert parsers.nccl_on_cpu(lines, [8]) == {8: Timing(6, "Ring/LL Tree/LL")}


@pytest.mark.parametrize(
    ("parser", "output", "complaint"),
    [
        (parsers.sweep, "", "expected lines"),
        (parsers.sweep, '{"bytes": 8', "not JSON"),
        (parsers.sweep, '{"bytes": 8}', "expected lines"),
        (parsers.sweep, '{"bytes": 8, "us": 0}', "no time"),
        (parsers.sweep, '{"bytes": 32, "us": 1}', "no time"),
        (parsers.perf, PERF_ROW.format(0, 3), "WRONG"),
        (parsers.perf, PERF_ROW.format("N/A", 0), "unchecked"),
        (parsers.nccl_on_cpu, "  8 B  Tree/LL  5.0 us  WRONG", "WRONG"),
        (parsers.nccl_on_cpu, "NCCL WARN", "no time"),
    ],
)
def test_parsers_refuse_wrong_or_missing_results(parser, output, complaint):
    with pytest.raises(FailedError, match=complaint):
        parser(output, [8])


def test_only_the_chosen_kernels_count():
    output = "\n".join(
        json.dumps({"case": case, "path": path, "chosen": path == "wide", "kernel_gbps": rate, "memcpy_gbps": 10})
        for case in ("float", "half", "bfloat16")
        for path, rate in (("wide", 8), ("narrow", 10))
    )
    assert [verdict.figure.value for verdict in kernels.judge(kernels.read(output, 1))] == [80, 80, 80]
    with pytest.raises(FailedError, match="2 rounds"):
        kernels.read(output, 2)


def scripted(label, log, *runs, **limits):
    """A variant whose runs give these times by size, the last one over and over."""

    def run(sizes, _rough):
        times = runs[min(log.count(label), len(runs) - 1)]
        log.append(label)
        return {size: Timing(times[size]) for size in sizes}

    return race.Variant(label, run, **limits)


def test_settings_are_chosen_per_size_and_a_close_one_gets_a_second_trial():
    log = []
    variants = [
        scripted("steady", log, {8: 10, 32: 10}),
        scripted("unlucky", log, {8: 11, 32: 50}, {8: 9}),
        scripted("large", log, {32: 1}, least=32),
    ]
    assert race.choose(variants, [8, 32]) == {8: "unlucky", 32: "large"}
    assert log == ["steady", "unlucky", "large", "steady", "unlucky"]


def test_earlier_settings_are_reused_only_on_request(tmp_path):
    log = []
    contenders = {"peer": [scripted("a", log, {8: 1}, {8: 9}), scripted("b", log, {8: 5})]}
    chosen = [race.choose_all(contenders, [8], tmp_path / "record", reuse)["peer"][8] for reuse in (True, True, False)]
    assert (chosen, len(log)) == (["a", "a", "b"], 4)


def test_contenders_take_turns_with_their_winning_settings():
    log = []
    contenders = {"x": [scripted("a", log, {8: 1}, {8: 2})], "y": [scripted(one, log, {8: 3}) for one in "bc"]}
    series = race.race(contenders, {"x": {8: "a"}, "y": {8: "c"}}, 2)
    assert series == [Series("x", 8, [1, 2], "a"), Series("y", 8, [3, 3], "c")]
    assert log == ["a", "c", "c", "a"]


def test_ranks_get_their_place_and_none_of_the_callers_tuning(monkeypatch):
    monkeypatch.setenv("SENNIT_ALGORITHM", "ring")
    output = Launcher().ranks(2, ["sh", "-c", "echo $RANK/$WORLD_SIZE$SENNIT_ALGORITHM"], {})
    assert sorted(output.split()) == ["0/2", "1/2"]


def test_a_failed_or_stuck_rank_fails_the_run():
    with pytest.raises(FailedError, match=r"(?s)status 3.*cause 1"):
        Launcher().ranks(2, ["sh", "-c", "[ $RANK = 0 ] && exec sleep 600; echo cause $RANK >&2; exit 3"], {})
    with pytest.raises(FailedError, match="ran over"):
        Launcher(deadline=0.1).alone(["sleep", "600"], {})
    with pytest.raises(FailedError, match="cannot start"):
        Launcher().alone(["/no/such/program"], {})


def test_cases_saved_apart_make_one_report(tmp_path):
    series = [Series("sennit", 8, [1, 1]), Series("Open MPI", 8, [2, 4], "ring")]
    Result("shm2", "a CPU", "a day", ["SENNIT_THREADS=2"], series).save(tmp_path)
    Result("nccl2", "a CPU", "a day", skipped="no rig").save(tmp_path)
    Result("tcp2", "a CPU", "a day", failed="a | b\nmore").save(tmp_path)
    text = report.report(CASES, [result for name in CASES if (result := results.load(tmp_path, name))])
    for part in ("3.00x (2.00 to 4.00)", "not the standard sizes; SENNIT_THREADS=2", "no rig", "a \\| b", "FAILED"):
        assert part in text
    assert "Not measured: tcp4," in text


def test_a_damaged_result_is_named(tmp_path):
    (tmp_path / "shm2.json").write_text("{}")
    with pytest.raises(FailedError, match="measure shm2 again"):
        results.load(tmp_path, "shm2")


def test_publishing_replaces_only_the_figures():
    page = f"before\n{report.BEGIN}\nold\n{report.END}\nafter\n"
    assert report.with_figures(page, "new\n") == page.replace("old", "new")
    with pytest.raises(FailedError, match="needs the lines"):
        report.with_figures("before\n", "new\n")


def test_results_from_another_machine_are_named():
    saved = [Result("shm2", "one", ""), Result("wire", "two", ""), Result("tcp2", "one", ""), Result("tcp4", "two", "")]
    assert report.hardware_lines(saved) == ["Hardware: one.", "Hardware for `wire`, `tcp4`: two."]
