"""The training benchmark's calculations and checks on made-up answers, and its referee on scripted ranks."""

import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench.figures import Figure
from bench.results import FailedError, Series
from bench.training import answers, referee, spans, steps, targets, tuning
from bench.training.referee import Entrant
from bench.training.spans import Span

CASES = {case.name: case for case in steps.cases(steps.Effort())}


def measured(forward=300, backward=600, update=100, communication=900, first=250, **times):
    parts = dict(zip(targets.PARTS, (forward, backward, update, communication, first), strict=True))
    series = [Series(name, 0, [value] * 2) for name, value in parts.items()]
    return series + [Series(name.replace("_", "-"), 0, samples, pooled=samples) for name, samples in times.items()]


def test_only_steps_from_the_fifth_that_follow_no_pause_are_timed():
    assert answers.schedule(3, 2) == [6, 3, 3]
    turn = [{"starts": [0, 9, 18, 27, 36, 37, 39]}, {"starts": [0, 1, 2, 3, 4, 7, 8]}]
    assert answers.step_times(turn, 2) == [3, 1]


def test_the_link_is_set_so_that_tcp_carries_the_gradients_in_the_time_of_compute():
    assert tuning.balanced_mbits(1448 * 10**5, 2) == round(1514 * 0.8 / 2)


@pytest.mark.parametrize(
    ("changes", "limit", "with_first"),
    [({}, 1000, 1150), ({"communication": 1200}, 1200, 1200), ({"first": 50}, 1000, 1000)],
)
def test_limits(changes, limit, with_first):
    series = measured(**changes)
    assert (targets.LIMIT.of(series).value, targets.LIMIT_WITH_FIRST.of(series).value) == (limit, with_first)


def test_the_waiting_model_is_held_to_each_of_its_targets():
    series = measured(ddp=[1800, 1800], best=[1300, 1300], full=[1050, 1110], in_order=[1200, 1200])
    series += [Series(targets.peak_of("ddp"), 0, [800]), Series(targets.peak_of("full"), 0, [840])]
    series.append(Series(targets.BASELINE, 0, [600]))
    verdicts = CASES["wait40"].judge(series)
    assert [round(verdict.figure.value, 2) for verdict in verdicts] == [1.08, 1.67, 1.2, 1.11, 1.05, 1.2]
    assert [verdict.word for verdict in verdicts] == ["met", "met", "MISSED", "MISSED", "met", "MISSED"]
    assert verdicts[0].figure == Figure(1.08, 1.05, 1.11)


def test_the_default_bucket_size_counts_as_the_best_when_it_is():
    ahead = CASES["gpt2"].judge(measured(ddp=[1200, 1200], best=[1500, 1500], full=[1200, 1200]))[0]
    assert (ahead.figure.value, ahead.word) == (1, "MISSED")


@pytest.mark.parametrize(
    ("case", "communication", "warns"), [("resnet", 900, False), ("resnet", 2000, True), ("resnet-unshaped", 50, False)]
)
def test_a_link_that_was_not_as_slow_as_compute_is_pointed_out(case, communication, warns):
    verdict = CASES[case].judge(measured(communication=communication, ddp=[2, 2], full=[1, 1]))[0]
    assert verdict.what == "speed over default DDP" + " (but C was 2.00x compute)" * warns


def test_a_contender_that_was_left_out_meets_no_target():
    assert {verdict.word for verdict in CASES["adamw"].judge(measured(ddp=[1, 1]))} == {"not measured"}


def test_a_contender_with_fewer_rounds_is_compared_in_those_rounds():
    table = CASES["wait40"].describe(measured(ddp=[1000, 2000, 4000], split=[1000, 500]))
    [row] = [line for line in table.splitlines() if "split" in line]
    assert [cell.strip() for cell in row.split("|")][2:5] == ["750 (500 to 1,000)", "1,000", "2.67x (1.00 to 4.00)"]


def weights(*last_rank):
    return [[{"initial": [0, 0], "weights": [3, 4]}, {"initial": [0, 0], "weights": one}] for one in last_rank]


def test_weights_may_differ_by_rounding():
    answers.check_weights("full", weights([3, 4.00001]), weights([3, 4], [6, 8]))


@pytest.mark.parametrize(("ours", "theirs"), [([6, 8.1], [6, 8]), ([6, float("nan")], [6, 8]), ([0, 0], [0, 0])])
def test_weights_that_differ_or_never_moved_fail_the_run(ours, theirs):
    with pytest.raises(FailedError, match="after turn 2, the weights of full on rank 1"):
        answers.check_weights("full", weights([3, 4], ours), weights([3, 4], theirs))


def reports(**changes):
    good = {"served": True, "active": True, "plan": "equal", "deferred_updates": 5}
    later = {**good, "deferred_updates": 9}
    return [[{"report": good}, {"report": good}], [{"report": later}, {"report": {**later, **changes}}]]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"served": False}, "not the backend"),
        ({"active": False}, "not active"),
        ({"plan": None}, "the plan was None"),
        ({"plan": "whole"}, "the plan was whole"),
        ({"deferred_updates": 5}, "no update was deferred"),
    ],
)
def test_a_run_in_which_sennit_stood_aside_fails(changes, fault):
    answers.check_overlap("equal", reports(), "equal", must_defer=True)
    with pytest.raises(FailedError, match=f"on rank 1, .*{fault}"):
        answers.check_overlap("equal", reports(**changes), "equal", must_defer=True)


def scripted(name, log, turns, script='echo "$0 $n" >>"$1"; echo noise; echo "{\\"pid\\": $$}"'):
    return Entrant(name, ["sh", "-c", f"while read n; do {script}; done", name, str(log)], {}, turns)


@pytest.fixture
def no_hosts(monkeypatch):
    def locally(entrant, _port):
        return [["env", f"RANK={rank}", *entrant.command] for rank in range(2)]

    monkeypatch.setattr(referee, "on_hosts", locally)


def test_entrants_take_turns_in_processes_that_last(no_hosts, tmp_path):
    log = tmp_path / "log"
    taken = referee.referee([scripted("a", log, [6, 3, 2]), scripted("b", log, [5, 4])])
    assert log.read_text().splitlines()[::2] == ["a 6", "b 5", "b 4", "a 3", "a 2"]
    assert taken["a"] == [taken["a"][0]] * 3
    assert len({rank["pid"] for turns in taken.values() for rank in turns[0]}) == 4


def test_a_rank_that_dies_is_noticed_while_the_other_is_silent(no_hosts):
    with pytest.raises(FailedError, match="a rank of a ended without an answer"):
        referee.referee([scripted("a", "", [1], '[ "$RANK" = 0 ] || exit 3')])


def test_a_rank_that_fails_after_its_last_turn_fails_the_run(no_hosts):
    with pytest.raises(FailedError, match=r"statuses \[0, 1\]"):
        referee.referee([scripted("a", "", [1], 'echo {}; [ "$RANK" = 0 ]')])


def test_ddp_is_drawn_waiting_from_its_last_launch_and_without_queueing():
    recorded = [Span("forward", 0, 1), Span("forward", 10, 11), Span("backward", 11, 17)]
    recorded += [Span("all_reduce", 13, 17), Span("all_reduce", 12, 15)]
    assert spans.from_step(spans.without_queueing(spans.with_ddp_waits(recorded)), 2) == [
        Span("forward", 0, 1),
        Span("backward", 1, 7),
        Span("wait", 3, 7),
        Span("all_reduce", 2, 5),
        Span("all_reduce", 5, 7),
    ]


def test_a_trace_gives_rank_0s_spans(tmp_path):
    event = {"ph": "X", "cat": "wait", "pid": 0, "ts": 2e6, "dur": 5e5}
    (tmp_path / "trace").write_text(json.dumps([{"ph": "M", "pid": 0}, event, {**event, "pid": 1}]))
    assert spans.read_trace(tmp_path / "trace") == [Span("wait", 2, 2.5)]
    with pytest.raises(FailedError, match="is not a trace"):
        spans.read_trace(tmp_path / "absent")
