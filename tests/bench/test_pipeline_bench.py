"""The pipeline benchmark's calculations, on made-up times."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench.pipeline import cases, cuts, names
from bench.results import Series


def series_of(samples):
    return [Series(name, 0, own) for name, own in samples.items()]


def test_every_cut_is_listed_once():
    assert len(set(cuts.every(16, 4))) == 455
    assert cuts.describe(cuts.even(16, 4)) == "4+4+4+4"


def test_the_bound_on_a_step_follows_the_schedule():
    assert cuts.least_step([1] * 8, cuts.even(8, 4), 8) == (8 + 3) * 6
    assert cuts.least_step([1, 2], (0, 1, 2), 4) == 27
    assert cuts.least_step([2, 1], (0, 1, 2), 4) == 25


def test_sennit_is_held_to_the_better_schedule_and_to_the_best_cut():
    times = {names.SENNIT: [100], names.GPIPE: [150], names.ONE_F_ONE_B: [125], names.BEST_CUT: [98]}
    verdicts = cases.judge_uneven(series_of(times))
    assert [one.figure.value for one in verdicts] == pytest.approx([1.25, 100 / 98])
    assert [one.word for one in verdicts] == ["MISSED", "met"]


def test_one_peak_over_the_limit_misses_the_target():
    times = {names.SENNIT: [100] * 3, names.GPIPE: [120] * 3, names.ONE_F_ONE_B: [120] * 3}
    verdicts = cases.judge_memory(series_of(times | {names.PEAK: [0.9, 1.01, 0.9]}))
    assert [one.word for one in verdicts] == ["met", "MISSED"]
