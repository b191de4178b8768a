"""A rank's side of a contest: it sleeps until it is given a turn, and answers each with one line."""

import json
import sys
from collections.abc import Iterator


def turns() -> Iterator[int]:
    """The number that comes with each turn: in most programs, how many repeats to run."""
    return map(int, sys.stdin)


def answer(**fields: object) -> None:
    print(json.dumps(fields), flush=True)
