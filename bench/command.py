"""What the benchmark commands share: flags, measuring case by case, saving, reporting and publishing."""

import argparse
import datetime
import os
import platform
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from bench import report, results
from bench.case import Case, Cases, Run
from bench.launch import ROOT, Launcher
from bench.results import FailedError, Result, SkippedError
from bench.sizes import SWEEP, parse_size


@dataclass(frozen=True)
class Suite:
    cases: Cases
    folder: str  # of its results, within the build folder
    page: str  # in docs/
    picture: str  # in its folder, and in docs/ once published
    caption: str
    draw: Callable[[Sequence[Result], Path], None]  # leaves no file if what it shows has not been measured


def common_flags(program: str, description: str | None, cases: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    add = parser.add_argument
    add("--case", nargs="+", action="extend", choices=cases, metavar="NAME", help=f"{', '.join(cases)} (all)")
    add("--rounds", type=int, default=5, metavar="N", help="turns for each contender (5)")
    add("--sizes", nargs="+", metavar="SIZE", help="for the sweeps, such as 8 32K 2M (8 to 128M in steps of 4)")
    add("--reuse-settings", action="store_true", help="keep the peers' best settings from an earlier run")
    add("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="variables for sennit's runs")
    add("--build", type=Path, default=os.environ.get("BUILD", ROOT / "build"), help="the build folder")
    add("--verbose", action="store_true", help="print each command")
    add("--publish", action="store_true", help="rewrite the figures in docs/; measures only what --case names")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if bad := [word for word in options.set if not re.fullmatch(r"\w+=.*", word)]:
        parser.error(f"--set {bad[0]!r} is not NAME=VALUE")
    try:
        options.sizes = sorted({parse_size(word) for word in options.sizes}) if options.sizes else SWEEP
    except ValueError as error:
        parser.error(f"--sizes: {error}")
    options.build = options.build.resolve()
    return options


def hardware() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 30
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} CPUs of {processor}, {memory} GiB, Linux {platform.release().split('-')[0]}"


def measure(case: Case, options: argparse.Namespace) -> Result:
    print(f"Measuring {case.name} ...", flush=True)
    settings = dict(word.split("=", 1) for word in options.set)
    launcher = Launcher(options.verbose)
    run = Run(case.name, options.build, launcher, options.rounds, options.sizes, options.reuse_settings, settings)
    result = Result(case.name, hardware(), datetime.date.today().isoformat(), options.set)
    start = time.monotonic()
    try:
        result.series = case.measure(run)
        print(f"\n{report.details(case, result)}\n\nTook {time.monotonic() - start:.0f} s.\n", flush=True)
    except SkippedError as reason:
        result.skipped = str(reason)
    except FailedError as failure:
        result.failed = str(failure)
        print(f"bench: {case.name} FAILED: {failure}", file=sys.stderr)
    return result


def publish(suite: Suite, saved: Sequence[Result], picture: Path) -> None:
    if failed := [result.case for result in saved if result.failed]:
        raise FailedError(f"not published, because these failed: {', '.join(failed)}")
    if not picture.exists():
        raise FailedError(f"not published, because what {suite.picture} shows has not been measured; run all cases")
    page = ROOT / "docs" / suite.page
    figures = f"![{suite.caption}]({suite.picture})\n\n{report.report(suite.cases, saved)}"
    page.write_text(report.with_figures(page.read_text(), figures))
    shutil.copyfile(picture, ROOT / "docs" / suite.picture)
    print(f"Rewrote docs/{suite.page} and docs/{suite.picture}.")


def run_suite(suite: Suite, options: argparse.Namespace) -> int:
    folder = options.build / suite.folder
    folder.mkdir(parents=True, exist_ok=True)
    measured = []
    for name in dict.fromkeys(options.case or ([] if options.publish else suite.cases)):
        measured.append(measure(suite.cases[name], options))
        measured[-1].save(folder / "results")

    saved = [result for name in suite.cases if (result := results.load(folder / "results", name))]
    (folder / "report.md").write_text(f"# Benchmarks\n\n{report.report(suite.cases, saved)}")
    suite.draw(saved, folder / suite.picture)
    print(f"{report.targets(suite.cases, measured or saved)}\n\nAll cases measured so far: {folder / 'report.md'}")
    if options.publish:
        publish(suite, saved, folder / suite.picture)
    return int(any(result.failed for result in measured))


def main(suite: Suite, options: argparse.Namespace) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running ranks are ended too
    try:
        sys.exit(run_suite(suite, options))
    except FailedError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
