"""Predicted step times against measured ones."""

from collections.abc import Sequence
from pathlib import Path

from bench.results import Result


def draw(results: Sequence[Result], path: Path) -> None:
    path.unlink(missing_ok=True)
