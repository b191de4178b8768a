"""Measures sennit beside its peers. A missed target is reported; only a wrong result or a failed run is an error."""

import argparse
import datetime
import os
import platform
import re
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench import plot, report, results
from bench.case import Run
from bench.cases import CASES
from bench.launch import ROOT, Launcher
from bench.results import FailedError, Result, SkippedError
from bench.sizes import SWEEP, parse_size


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    add("--case", nargs="+", action="extend", choices=CASES, metavar="NAME", help=f"{', '.join(CASES)} (all)")
    add("--rounds", type=int, default=5, metavar="N", help="turns for each contender (5)")
    add("--sizes", nargs="+", metavar="SIZE", help="for the sweeps, such as 8 32K 2M (8 to 128M in steps of 4)")
    add("--reuse-settings", action="store_true", help="keep the peers' best settings from an earlier run")
    add("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="variables for sennit's runs")
    add("--build", type=Path, default=os.environ.get("BUILD", ROOT / "build"), help="the build folder")
    add("--verbose", action="store_true", help="print each command")
    add("--publish", action="store_true", help="rewrite the figures in docs/; measures only what --case names")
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


def measure(name: str, options: argparse.Namespace) -> Result:
    print(f"Measuring {name} ...", flush=True)
    settings = dict(word.split("=", 1) for word in options.set)
    launcher = Launcher(options.verbose)
    run = Run(name, options.build, launcher, options.rounds, options.sizes, options.reuse_settings, settings)
    result = Result(name, hardware(), datetime.date.today().isoformat(), options.set)
    start = time.monotonic()
    try:
        result.series = CASES[name].measure(run)
        print(f"\n{report.details(result)}\n\nTook {time.monotonic() - start:.0f} s.\n", flush=True)
    except SkippedError as reason:
        result.skipped = str(reason)
    except FailedError as failure:
        result.failed = str(failure)
        print(f"bench: {name} FAILED: {failure}", file=sys.stderr)
    return result


def publish(saved: Sequence[Result], picture: Path) -> None:
    if failed := [result.case for result in saved if result.failed]:
        raise FailedError(f"not published, because these failed: {', '.join(failed)}")
    if not picture.exists():
        raise FailedError("not published, because no sweep has been measured; run `make bench` first")
    page = ROOT / "docs/benchmarks.md"
    figures = f"![All-reduce time and speed-up against size](bench.png)\n\n{report.report(saved)}"
    page.write_text(report.with_figures(page.read_text(), figures))
    shutil.copyfile(picture, ROOT / "docs/bench.png")
    print("Rewrote docs/benchmarks.md and docs/bench.png.")


def main() -> int:
    options = parse_arguments()
    folder = options.build / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    measured = []
    for name in dict.fromkeys(options.case or ([] if options.publish else CASES)):
        measured.append(measure(name, options))
        measured[-1].save(folder / "results")

    saved = [result for name in CASES if (result := results.load(folder / "results", name))]
    (folder / "report.md").write_text(f"# Benchmarks\n\n{report.report(saved)}")
    plot.draw(saved, folder / "bench.png")
    print(f"{report.targets(measured or saved)}\n\nAll cases measured so far: {folder / 'report.md'}")
    if options.publish:
        publish(saved, folder / "bench.png")
    return int(any(result.failed for result in measured))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running ranks are ended too
    try:
        sys.exit(main())
    except FailedError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
