"""The accuracy case's calculations, on made-up times."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench.model import accuracy
from bench.results import Series


def series_with(sennit_predictions):
    """Every step takes 1000 ms but one in each run, and DDP is predicted 1% too slow."""
    series = []
    for setting, prediction in zip(accuracy.SETTINGS, sennit_predictions, strict=True):
        for trainer, predicted in {accuracy.DDP: 1010, accuracy.SENNIT: prediction}.items():
            series.append(Series(setting.measured(trainer), 0, [1000, 3000, 1000]))
            series.append(Series(setting.predicted(trainer), 0, [predicted] * 3))
    return series


def test_errors_of_opposite_signs_do_not_cancel():
    verdicts = accuracy.judge(series_with([940, 1060] * 9))
    assert [one.figure.value for one in verdicts] == pytest.approx([1, 1, 6, 6])
    assert [one.word for one in verdicts] == ["met", "met", "MISSED", "met"]


def test_one_bad_run_misses_the_worst_error_and_shows_in_the_table():
    series = series_with([1000] * 17 + [910])
    assert [one.word for one in accuracy.judge(series)] == ["met", "met", "met", "MISSED"]
    assert "-9.0%" in accuracy.describe(series).splitlines()[-1]
