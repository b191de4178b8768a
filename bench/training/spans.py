"""Traces as lists of spans, in the form in which they are drawn."""

import json
from collections.abc import Sequence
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
    """A transfer's span may start while it is only queued. This gives each the time since the one before it ended."""
    transfers: list[Span] = []
    for span in sorted((span for span in spans if span.kind in TRANSFERS), key=lambda span: span.end):
        transfers.append(span._replace(start=max(span.start, transfers[-1].end) if transfers else span.start))
    return [*(span for span in spans if span.kind not in TRANSFERS), *transfers]


def with_ddp_waits(spans: Sequence[Span]) -> list[Span]:
    """DDP's backward() computes until it launches its last bucket, and then waits for all of them."""
    launches = [span.start for span in spans if span.kind == "all_reduce"]
    passes = [span for span in spans if span.kind == "backward"]
    return [*spans, *(Span("wait", max(at for at in launches if at < span.end), span.end) for span in passes)]


def from_step(spans: Sequence[Span], number: int) -> list[Span]:
    """Moves time 0 to the start of a step's forward pass. Steps count from 1."""
    origin = sorted(span.start for span in spans if span.kind == "forward")[number - 1]
    return [Span(span.kind, span.start - origin, span.end - origin) for span in spans if span.end > origin]
