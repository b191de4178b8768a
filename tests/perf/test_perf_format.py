"""Standard output, flags and JSON, against the rules of nccl-tests."""

import json
import re
import statistics

import pytest
from perf_runs import COLLECTIVES, ON_DEVICE, OPS, ROOTED, STAND_INS, TYPES, UNCHECKED_IN_PLACE

SMALL = "-b 1K -e 1K -n 2"
NUMBER = r"(?:\d+(?:\.\d\d?)?|\d(?:\.\d)?e\+\d\d)"


def test_every_line_of_a_plain_run(perf):
    run = perf("all_reduce --ranks 2 -b 1M -e 1M -f 2")
    device = r"#  Rank  {} Group  0 Pid [ \d]{{6,7}} on [ \S]{{10,}} device  0 \[0000:00:00\] \S.*"
    expected = [
        r"# nccl-tests version 2\.19\.6 nccl-headers=\d+ nccl-library=0",
        "# Collective test starting: all_reduce_perf",
        r"# nThread 1 nGpus 1 minBytes 1048576 maxBytes 1048576 step: 2\(factor\) warmup iters: 1 iters: 20 "
        "agg iters: 1 validation: 1 graph: 0 unalign: 0",
        r"# sennit \S+ --via engine: .*",
        "#",
        "# Using devices",
        device.format(0),
        device.format(1),
        "#",
        "# {62}out-of-place {23}in-place {10}",
        "#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2 + " ",
        re.escape("#        (B)    (elements)" + " " * 26 + "     (us)  (GB/s)  (GB/s)        " * 2 + " "),
        "     1048576        262144     float     sum      -1" + r"  [ \S]{6}\d  [ \S]{5}\d  [ \S]{5}\d       0" * 2,
        "# Out of bounds values : 0 OK",
        r"# Avg bus bandwidth    : [\d.e-]+ ",
        "#",
        "# Collective test concluded: all_reduce_perf",
        "#",
        "",
    ]
    assert run.status == 0 and len(run.lines) == len(expected) and not run.err, str(run)
    for pattern, line in zip(expected, run.lines, strict=True):
        assert re.fullmatch(pattern, line)
    assert all(re.fullmatch(NUMBER, cell) for cell in run.rows[0].cells)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_sizes_columns_and_bandwidths(perf, name):
    ranks, others = 4, 3 / 4
    run = perf(f"{name} --ranks {ranks} -b 50 -e 600K -f 100 -n 2 -d half -J r.json", NCCL_TESTS_ALLTOALLV_SPREAD=0)
    whole = name in ("all_reduce", "reduce", "broadcast", "sendrecv")
    counts = [size // 2 if whole else size // 2 // ranks // 8 * 8 for size in (50, 5000, 500000)]
    op = "sum" if "reduce" in name or name == "sendrecv" else "" if name == "hypercube" else "none"
    assert [(row.size, row.count, row.type, row.op, row.root) for row in run.rows] == [
        (count * 2 * (1 if whole else ranks), count, "half", op, 0 if name in ROOTED else -1) for count in counts
    ]
    assert all(row.wrong == ["0", "N/A" if name in UNCHECKED_IN_PLACE else "0"] for row in run.rows)

    report = json.loads((perf.folder / "r.json").read_text())
    factor = 2 * others if name == "all_reduce" else 1 if whole or name == "hypercube" else others
    rates = []
    for result, row in zip(report["results"], run.rows, strict=True):
        for placement, cells in ((result["out_of_place"], row.cells[:3]), (result["in_place"], row.cells[4:7])):
            moved = row.size * (others if name == "hypercube" else 1)
            assert placement["alg_bw"] == pytest.approx(moved / placement["time"] / 1e3, rel=1e-3, abs=1e-6)
            assert placement["bus_bw"] == pytest.approx(placement["alg_bw"] * factor, abs=1e-5)
            figures = [placement[key] for key in ("time", "alg_bw", "bus_bw")]
            assert [float(cell) for cell in cells] == pytest.approx(figures, rel=1e-4, abs=0.006)
            rates.append(placement["bus_bw"])
    assert report["average_bus_bandwidth"]["bandwidth"] == pytest.approx(statistics.mean(rates), abs=1e-5)


def test_loops_nest_as_type_op_root_cycle_size(perf):
    run = perf("reduce --ranks 2 -b 16 -e 40 -i 16 -n 1 -N 2 -d all -o all -r all")
    assert [(row.type, row.op, row.root, row.size) for row in run.rows] == [
        (type_, op, root, size) for type_ in TYPES.split() for op in OPS for root in (0, 1) for size in (16, 32) * 2
    ]
    assert "step: 16(bytes)" in run.out


def test_spellings_of_numbers_and_long_flags(perf):
    run = perf("all_reduce --minbytes 1.5k --maxbytes=4KiB --stepb 1K -n0x10 -w 010 --check 0")
    assert "minBytes 1536 maxBytes 4096 step: 1024(bytes) warmup iters: 8 iters: 16" in run.out
    assert [row.size for row in run.rows] == [1536, 2560, 3584]
    rows = [line for line in run.lines if line.startswith(" ")]
    assert all(len(line) == 116 and line[77:84] == line[109:] == "    N/A" for line in rows)


def test_optional_lines_and_columns(perf):
    run = perf(f"all_reduce --ranks 2 {SMALL} -z 3 -I 1 -K 1 -p 1 -S 1 -C 1 -J r.json")
    assert run.lines[0] == "# Writing JSON output to r.json"
    assert [line.split(":")[0] for line in run.lines[4:7]] == [
        "# Blocking Enabled",
        "# Per-Iteration Report",
        "# Parallel Init Enabled",
    ]
    titles, names, units, row = run.lines[13:17]
    assert (titles.index("out-of-place (+ per-iteration)"), titles.index("in-place (+ per-iteration)")) == (66, 128)
    half = ["cputime", "algbw", "busbw", "#wrong", "i_min", "i_max", "i_p99", "i_cv%"]
    assert names.split()[6:] == [*half, *half, "timestamp"]
    assert units.split()[3:10] == ["(us)", "(GB/s)", "(GB/s)", "(us)", "(us)", "(us)", "(%)"]
    assert len(row) == 52 + 2 * (33 + 36) + 21 and re.search(r"  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d$", row)
    assert "cpu_time" in json.loads((perf.folder / "r.json").read_text())["results"][0]["in_place"]


@pytest.mark.parametrize(
    "flags",
    ["-R 1", "-y 1", "-G 3", "-M 1", "-x 1", "-D 1 -R 2", "-V 4", "-K 1", "-r 1", "-o max", "-J r.txt"],
)
def test_a_flag_without_meaning_says_so(perf, flags):
    run = perf(f"all_gather {SMALL} {flags}")
    assert len(run.rows) == 1 and "graph: 0" in run.out
    assert f"# Note: {' '.join(flags.split()[:2])} has no effect" in run.out
    assert not list(perf.folder.iterdir())


def test_an_unknown_type_or_op_falls_back_with_a_notice(perf):
    run = perf(["all_reduce", *SMALL.split(), "-d", "quad\n1 2", "-o", "xor"])
    assert [(row.type, row.op) for row in run.rows] == [("float", "sum")]
    assert "'quad\\x0a1 2' is invalid" in run.out and "'xor' is invalid" in run.out


@pytest.mark.parametrize(
    ("flags", "status", "word"),
    [
        ("-b 8B", 255, "8B"),
        ("-e 1T", 255, "1T"),
        ("-b -4", 255, "-4"),
        ("-b nan", 255, "nan"),
        ("-b 0", 255, "-b"),
        ("-i 0", 255, "-i"),
        ("-b 2K -e 1K", 255, "2048"),
        ("-b 900000G -e 900000G", 255, "memory"),
        ("-D 1", 255, "-R 2"),
        ("-q 1", 6, "-q"),
        ("--colour 1", 6, "--colour"),
        ("stray", 6, "stray"),
        ("-n", 6, "--iters"),
        ("-n 0", 6, "--iters"),
        ("-n 5x", 6, "5x"),
        ("-z 4", 6, "--blocking"),
        ("-I 1 -K 20", 6, "-K"),
        ("-r 2", 6, "--root"),
        ("--via mpi", 6, "mpi"),
        ("--buffers gpu", 6, "host or device"),
        ("--via ring --buffers device", 6, "--via engine can"),
        ("--via nccl --buffers host", 6, "--via engine can"),
        ("--ranks 0", 6, "--ranks"),
        ("-J absent/r.json", 6, "absent/r.json"),
    ],
)
def test_bad_flags(perf, flags, status, word):
    run = perf(f"reduce --ranks 2 {flags}")
    run.fails(status, word)
    assert not run.all_rows


@pytest.mark.parametrize(
    "setting",
    [
        "NCCL_TESTS_MIN_BW=fast",
        "NCCL_TESTS_DEVICE=-1",
        "NCCL_TESTS_SPLIT=MOD 0",
        "NCCL_TESTS_SPLIT=XOR 1",
        "NCCL_TESTS_SPLIT_MASK=zz",
        "NCCL_TESTS_ALLTOALLV_SPREAD=2",
        "NCCL_TESTS_ALLTOALLV_MATRIX_FILE=absent",
        "SENNIT_TRANSPORT=pigeon",
    ],
)
def test_bad_variables(perf, setting):
    name, value = setting.split("=")
    perf(f"alltoallv --ranks 2 {SMALL}", **{name: value}).fails(6, name, value)


def test_help_lists_every_flag(perf):
    run = perf("scatter --help")
    assert run.status == 0 and "scatter_perf" in run.lines[0] and "--ranks" in run.out and "--via" in run.out
    assert sorted(re.findall(r"^ +-(\w),--", run.out, re.MULTILINE)) == sorted("tgbeifnwmNcpodrzaCIKTuSJRyGMxDVh")


@pytest.mark.parametrize(("least", "status", "verdict"), [("1e-9", 0, "OK"), ("1e9", 7, "FAILED")])
def test_least_bandwidth(perf, least, status, verdict):
    run = perf(f"all_reduce --ranks 2 {SMALL}", NCCL_TESTS_MIN_BW=least)
    assert run.status == status and re.search(rf"^# Avg bus bandwidth    : \S+ {verdict}$", run.out, re.MULTILINE)


def test_json_keys_and_spellings(perf):
    assert perf("sendrecv --ranks 2 -t 2 -b 1K -e 1K -n 40 -I 1 -K 10 -J r.JSON").rows
    text = (perf.folder / "r.JSON").read_text()
    report = json.loads(text)
    assert " ".join(report) == (
        "version start_time args env nccl_version config results out_of_bounds average_bus_bandwidth errors end_time"
    )
    assert " ".join(report["config"]) == (
        "nthreads ngpus minimum_bytes maximum_bytes step_bytes warmup_iters iterations aggregated_iterations "
        "validation graph blocking_collectives per_iter_timing per_iter_skip parallel_init devices"
    )
    assert [device["rank"] for device in report["config"]["devices"]] == [0, 2]
    assert " ".join(report["config"]["devices"][0]) == "rank group pid hostname device device_hex device_info"
    assert (report["version"], report["errors"], report["out_of_bounds"]) == (3, [""], {"count": 0, "okay": "true"})
    assert report["average_bus_bandwidth"]["okay"] == "unchecked" and report["args"][-1] == "r.JSON"
    (result,) = report["results"]
    assert (result["root"], result["in_place"]["nwrong"], result["actual_iterations"]) == ("    -1", None, 40)
    assert '"nwrong":0.000000' in text and {len(digits) for digits in re.findall(r'":\d+\.(\d+)', text)} == {6}

    times = result["out_of_place_per_iter"]
    assert times["times_us"] == [max(pair) for pair in zip(*times["per_process_max_times_us"], strict=True)]
    kept = sorted(times["times_us"][10:])
    mean, deviation = statistics.mean(kept), statistics.pstdev(kept)
    assert len(kept) == 30 and kept[0] > 0
    expected = [10, kept[0], kept[-1], mean, kept[15], kept[28], kept[29], deviation, 100 * deviation / mean]
    assert list(times.values())[:9] == pytest.approx(expected, abs=1e-3)


def test_json_keeps_old_files_and_secrets_and_survives_any_text(perf):
    (perf.folder / "r.json").write_text("first")
    (perf.folder / "r.json.0").write_text("second")
    secrets = dict.fromkeys(("HF_TOKEN", "INNOCENT", "NCCL_API_KEY", "SENNIT_secret"), "hunter2")
    odd = '"\\\n\x1b\udcff\udcc3é'
    command = ["all_reduce", *SMALL.split(), "-J", "r.json", "-d", odd]
    run = perf(command, NCCL_ODD=odd, NCCL_STORE="redis://me:hunter2@store", **secrets)
    assert run.rows and run.lines[0] == "# Writing JSON output to r.json.1"
    assert [(perf.folder / name).read_text() for name in ("r.json", "r.json.0")] == ["first", "second"]
    text = (perf.folder / "r.json.1").read_bytes().decode("utf-8")
    report = json.loads(text)
    assert "hunter2" not in text and report["args"][-1] == '"\\\n\x1b\ufffd\ufffdé'
    assert {"NCCL_SOCKET_IFNAME=lo", f"NCCL_ODD={report['args'][-1]}"} <= set(report["env"])


def test_a_full_disk_is_an_error(perf):
    perf(f"all_reduce {SMALL}", under=("sh", "-c", 'exec "$@" >/dev/full', "sh")).fails(1, "standard output")


@pytest.mark.parametrize(("blocking", "call"), [(0, "request"), (2, "blocking")])
def test_the_engine_gets_the_calls_and_addresses_of_nccl_tests(perf, blocking, call):
    command = f"all_reduce -b 4K -e 12K -f 4 -n 2 -m 2 -w 2 -c 2 -u 1 -z {blocking}"
    run = perf(command, LD_PRELOAD=STAND_INS / "libspoiled-engine.so", STAND_IN_NOTES=1)
    calls = run.notes("(?:request|blocking)")
    start = int(calls[0][2])
    warm_up = [(1024, 0), (1024, 4096), (2048, 0), (2048, 0)]
    measurement = [(1024, offset) for offset in (0, 0, 4096, 8192, 0, 0, 0)]
    assert [(int(count), int(address) - start) for count, _, address in calls] == warm_up + 2 * measurement
    assert start % 4096 == 4 and len(run.notes(call)) >= len(calls) - 2


@pytest.mark.parametrize("average", range(4))
def test_averages_over_ranks(perf, average):
    """The ranks sleep unequally after their one operation, which sets the averages of their own times far apart."""
    variables = {"LD_PRELOAD": STAND_INS / "libspoiled-engine.so", "STAND_IN_LATE_MS": 50}
    run = perf(f"all_reduce --ranks 3 -b 8 -e 8 -n 1 -w 0 -c 0 -z 2 -I 1 -a {average} -J r.json", **variables)
    assert run.rows
    (result,) = json.loads((perf.folder / "r.json").read_text())["results"]
    own = [times[0] for times in result["in_place_per_iter"]["per_process_max_times_us"]]
    candidates = [own[0], statistics.mean(own), min(own), max(own)]
    assert min(candidates, key=lambda time: abs(time - result["in_place"]["time"])) == candidates[average]


@pytest.mark.parametrize(
    ("variables", "groups"),
    [
        ({"NCCL_TESTS_SPLIT": "MOD 2"}, "0101"),
        ({"NCCL_TESTS_SPLIT": "/0b10"}, "0011"),
        ({"NCCL_TESTS_SPLIT": "or 0x1"}, "1133"),
        ({"NCCL_TESTS_SPLIT": "% 4", "NCCL_TESTS_SPLIT_MASK": "a"}, "0022"),
    ],
)
def test_split_groups_run_side_by_side(perf, variables, groups):
    run = perf(f"all_gather --ranks 4 {SMALL}", **variables)
    assert "".join(re.findall(r"Group +(\d)", run.out)) == groups
    assert run.rows[0].count == 1024 // 4 // 2


def test_hypercube_skips_other_rank_counts(perf):
    run = perf(f"hypercube --ranks 3 {SMALL}")
    assert run.rows == [] and "# nRanks 3 is not a power of 2, skipping" in run.lines


@pytest.mark.parametrize("via", ["engine", "ring", "nccl", ON_DEVICE])
def test_alltoallv_from_a_matrix(perf, via):
    (perf.folder / "matrix").write_text("8 100 50000 9\n0 0 0 9\n\n300 1e5 200 9\n9 9 9 9\n")
    variables = {"MATRIX_FILE": "matrix", "MATRIX_SCALE": 2, "PRINT_SUMMARY": 1}
    variables = {f"NCCL_TESTS_ALLTOALLV_{name}": value for name, value in variables.items()}
    run = perf(f"alltoallv --ranks 3 --via {via} -b 1M -e 1M -n 2", **variables)
    assert [(row.size, row.count) for row in run.rows] == [(592 + 200000 + 400, 0)]
    assert "mode=matrix nranks=3 matrix_dim=4 scale=2.000" in run.out
    assert "#   rank=1 send_bytes=0 recv_bytes=200192 " in run.out


@pytest.mark.parametrize(
    ("matrix", "flags", "word"),
    [
        ("1 2\n3", "", "square"),
        ("1 2\n3 x", "", "'x' in row 2"),
        ("1", "", "too few"),
        ("0 4096\n0 0", "", "needs 4096 bytes"),
        ("1 2\n3 4", "-e 2K", "-b and -e"),
    ],
)
def test_bad_matrices(perf, matrix, flags, word):
    (perf.folder / "matrix").write_text(matrix)
    perf(f"alltoallv --ranks 2 {SMALL} {flags}", NCCL_TESTS_ALLTOALLV_MATRIX_FILE="matrix").fails(6, word)
