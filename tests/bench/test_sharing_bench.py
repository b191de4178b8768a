"""The sharing benchmark: its arithmetic and verdicts on made-up numbers, and its programs on short runs."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench import report
from bench.case import Run
from bench.launch import ROOT, Launcher
from bench.results import FailedError, Result, Series, SkippedError
from bench.sharing import alone, lengths, plot, simulated, small, trial, turns
from bench.sharing.__main__ import CASES
from bench.sharing.trial import ALONE, OFF, ON, Job
from bench.sizes import KIB

BUILD = Path(os.environ.get("BUILD", "build")).resolve()
RUN = Run("test", BUILD, Launcher(), 1, [], False, {})


def words(case, series):
    return [verdict.word for verdict in CASES[case].judge(series)]


def equal_jobs(on):
    times = {ALONE: 200, OFF: 280, ON: on, turns.GLOO_ALONE: 250, turns.GLOO: 300}
    return [Series(name, 8, [time], pooled=[time] * turns.STEPS) for name, time in times.items()]


def four_jobs(mean, last):
    found = {OFF: {lengths.MEAN: 10, lengths.STEPS[-1]: 20}, ON: {lengths.MEAN: mean, lengths.STEPS[-1]: last}}
    return [
        Series(lengths.name_of(arbiter, what), lengths.SIZE, [found[arbiter].get(what, 1)])
        for arbiter in found
        for what in (*lengths.STEPS, lengths.MEAN, lengths.LONGEST_STEP)
    ]


def test_steps_are_timed_from_the_fifth():
    assert trial.settled_step_ms([1, 2, 3, 4, 4.1, 4.4]) == pytest.approx(200)
    with pytest.raises(FailedError, match="only 4 steps"):
        trial.settled_step_ms([1, 2, 3, 4])


def test_a_share_of_the_link_counts_steps_under_way_in_proportion():
    second = Job(0, 1000 * trial.BYTES_PER_MS)
    assert trial.link_shares([second, second], [[2, 4, 5], [10]], since=1) == pytest.approx([62.5, 10])


@pytest.mark.parametrize(("on", "word"), [(209, "met"), (211, "MISSED")])
def test_equal_jobs_are_held_against_one_alone(on, word):
    assert words("equal", equal_jobs(on)) == [word]
    assert turns.loss(equal_jobs(on), turns.GLOO).value == pytest.approx(20)


@pytest.mark.parametrize(("on", "use", "expected"), [(11.7, 89, ["met", "MISSED"]), (11.8, 91, ["MISSED", "met"])])
def test_the_small_job_is_held_against_itself_alone_and_the_link_must_not_idle(on, use, expected):
    found = {ALONE: 10, ON: on, small.use_of(ON): use}
    assert words("small", [Series(name, small.SMALL.size, [value]) for name, value in found.items()]) == expected


def test_four_jobs_must_end_sooner_without_starving_the_longest():
    assert words("lengths", four_jobs(7.9, 21)) == ["met", "met"]
    assert words("lengths", four_jobs(8.1, 23)) == ["MISSED", "MISSED"]


def test_a_cost_does_not_count_as_small_if_the_control_shows_one():
    series = [Series(OFF, alone.JOB.size, [100]), Series(ON, alone.JOB.size, [101.5])]
    for size, control in zip(alone.SIZES, (0.1, -1.5), strict=True):
        series += [Series(ON, size, [0.2]), Series(alone.CONTROL, size, [control])]
    assert words("alone", series) == ["MISSED", "met", "MISSED: too noisy to tell"]


def test_the_page_takes_the_report_and_the_picture_needs_its_cases(tmp_path):
    results = [Result("equal", "a CPU", "a day", [], equal_jobs(202)), Result("lengths", "", "", [], four_jobs(7, 20))]
    page = report.with_figures((ROOT / "docs/sharing-benchmarks.md").read_text(), report.report(CASES, results))
    assert "30.0%" in page
    assert [name for name in CASES if f"`{name}`" not in page] == []
    plot.draw(results, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
    plot.draw(results[:1], tmp_path / "picture.png")
    assert not (tmp_path / "picture.png").exists()


def test_the_simulation_repeats_and_is_called_one():
    first, second = (simulated.measure(["--hosts=50", "--jobs=60"], list(simulated.COLUMNS), RUN) for _ in range(2))
    assert first == second
    assert len(simulated.judge_cluster(first)) == 3
    assert simulated.SMALLEST in simulated.describe_cluster(first)
    assert all(case.title.startswith("Simulation") for case in simulated.CASES)


def test_a_simulation_without_hosts_is_refused():
    with pytest.raises(FailedError, match="--hosts, --jobs and --load must be at least 1"):
        simulated.measure(["--hosts=0"], ["completion"], RUN)


def run_together(jobs):
    try:
        return trial.run_together(RUN, jobs, arbiter=True)
    except SkippedError as reason:
        pytest.skip(str(reason))


def test_jobs_on_partly_the_same_hosts_take_their_steps_by_every_way_in():
    jobs = [
        Job(2, 256 * KIB, 3, declares_steps=True),
        Job(2, 256 * KIB, 4, via="ring", hosts=(1, 2), weight=2),
        Job(2, 256 * KIB, 5, via="collnet", hosts=(2, 0)),
        Job(0, 64 * KIB, milliseconds=50),
    ]
    *counted, timed = run_together(jobs)
    assert [len(ends) for ends in counted] == [3, 4, 5]
    assert timed == sorted(timed)


def test_a_job_that_cannot_start_fails_the_run():
    with pytest.raises(FailedError, match="--bytes must be a multiple of 4"):
        run_together([Job(1, 10, 1)])
