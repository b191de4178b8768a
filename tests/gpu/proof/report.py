"""The report: one text file, rewritten after every step so that it survives a run that is killed."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from proof.bundle import some
from proof.runner import FAILED, PASSED, SKIPPED, Result

TAIL_LINES = 60
WARNING_LINES = 10
LINE_LENGTH = 2000
REHEARSED = "it succeeded in a rehearsal, which shows nothing about a GPU"


def plain(text: str) -> str:
    """One line, with no character that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[:LINE_LENGTH])


def excerpt(log: Path) -> list[str]:
    """The end of a log, after the first warnings that would be cut off."""
    lines = log.read_text(errors="replace").expandtabs().splitlines()
    earlier = lines[:-TAIL_LINES]
    warnings = [line for line in earlier if re.search(r"WARN|warning:|[Ee]rror", line)]
    return [*warnings[:WARNING_LINES], *["..."] * bool(earlier), *lines[-TAIL_LINES:]]


def indented(prefix: str, lines: Iterable[str]) -> list[str]:
    return [f"{prefix}{plain(line)}".rstrip() for line in lines]


class Report:
    def __init__(self, file: Path, *, rehearsal: bool) -> None:
        self.file = file
        self.counts: Counter[str] = Counter()
        # The steps that were skipped and are not optional.
        self.missing: list[str] = []
        self._rehearsal = rehearsal
        self._lines = ["sennit gpu-test" + (": A REHEARSAL, NOT A RUN ON A GPU" if rehearsal else "")]
        print(self._lines[0], flush=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        self._save()

    def describe(self, facts: dict[str, str]) -> None:
        self._say([plain(f"{name + ':':<11} {value}") for name, value in facts.items()])

    def add(self, result: Result, *, optional: bool = False) -> None:
        if result.verdict == SKIPPED and not optional and not self._rehearsal:
            self.missing.append(result.name)
        if self._rehearsal and result.verdict == PASSED:
            result = replace(result, verdict=SKIPPED, reason=REHEARSED)
        self.counts[result.verdict] += 1
        reason = f": {result.reason}" if result.reason else ""
        details = indented("    $ ", result.commands)
        for log in result.logs:
            details += [*indented("    ", [f"The end of {log}:"]), *indented("    | ", excerpt(log))]
        self._lines.append("")
        self._say(
            [
                plain(f"{result.verdict:<7} {result.name} ({result.seconds:.0f} s){reason}"),
                *indented("    rehearsal: " if self._rehearsal else "    ", result.figures),
            ],
            details,
        )

    def totals(self) -> str:
        counts = f"{self.counts[PASSED]} passed, {self.counts[FAILED]} failed, {self.counts[SKIPPED]} skipped"
        return f"INCOMPLETE without {some(self.missing)}: {counts}" if self.missing else counts

    def close(self, last_line: str) -> None:
        print(plain(f"The report is {self.file}"), plain(last_line), sep="\n", flush=True)
        self._save(last_line)

    def _say(self, lines: list[str], unprinted: Iterable[str] = ()) -> None:
        self._lines += [*lines, *unprinted]
        self._save()
        print(*lines, sep="\n", flush=True)

    def _save(self, last_line: str = "NOT FINISHED: the run was cut short") -> None:
        self.file.write_text("\n".join([*self._lines, "", plain(last_line), ""]), encoding="utf-8")
