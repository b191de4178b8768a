"""Traces as lists of spans, in the form in which they are drawn."""

import json
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from bench.results import FailedError

TRANSFERS = ("all_reduce", "reduce_scatter", "all_gather")


class Span(NamedTuple):
    kind: str
    start: float  # in seconds
    end: float


def read_trace(path: Path) -> list[Span]:
    """Rank 0's part of what SENNIT_TRACE wrote."""
    try:
        events = [event for event in json.loads(path.read_text()) if event["ph"] == "X" and event["pid"] == 0]
        return [Span(event["cat"], event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6) for event in events]
    except (OSError, ValueError, KeyError) as error:
        raise FailedError(f"{path} is not a trace: {error}") from error


def without_queueing(spans: Sequence[Span]) -> list[Span]:
    """For DDP, whose buckets wait for one another: each is drawn from the end of the one before."""
    buckets = sorted((span for span in spans if span.kind == "all_reduce"), key=attrgetter("end"))
    drawn = [Span(span.kind, max(span.start, before.end), span.end) for before, span in pairwise(buckets)]
    return [*(span for span in spans if span.kind != "all_reduce"), *buckets[:1], *drawn]


def with_ddp_waits(spans: Sequence[Span]) -> list[Span]:
    """DDP's backward() computes until it launches its last bucket, and then waits for all of them."""
    launches = [span.start for span in spans if span.kind == "all_reduce"]
    passes = [span for span in spans if span.kind == "backward"]
    return [*spans, *(Span("wait", max(at for at in launches if at < span.end), span.end) for span in passes)]


def from_step(spans: Sequence[Span], number: int) -> list[Span]:
    """Moves time 0 to the start of a step's forward pass. Steps count from 1."""
    origin = sorted(span.start for span in spans if span.kind == "forward")[number - 1]
    return [Span(span.kind, span.start - origin, span.end - origin) for span in spans if span.end > origin]
