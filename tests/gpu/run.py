"""Checks sennit on one GPU, with no network and nothing to install. docs/gpu.md describes the steps.

Exits with 0 if it passed, 1 if a step failed, 2 if the test could not run, 3 if a required step was skipped, and 77
without a GPU or after a rehearsal.
"""

import argparse
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from proof.bundle import MANIFEST, Bundle, with_libraries
from proof.machine import CannotRunError, Gpu, NoGpuError, Python, clean_environment, host_facts
from proof.report import Report
from proof.runner import FAILED, PASSED, Step, run_steps
from proof.steps import all_steps
from proof.steps.frameworks import Extensions
from proof.testbed import Testbed

HERE = Path(__file__).resolve().parent
# None for the copy of this file in a bundle.
CHECKOUT = None if (HERE / MANIFEST).exists() else HERE.parents[1]
STEP_FAILED, CANNOT_RUN, INCOMPLETE, NO_GPU = 1, 2, 3, 77
# It leaves time to end a step that hangs, within eight minutes.
SECONDS = 465


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, help="where the logs go, and where a checkout has its gpu-bundle/")
    parser.add_argument("--report", type=Path, help="the report; by default gpu-report.txt beside the logs")
    parser.add_argument("--python", action="append", default=[], help="another Python with frameworks; repeatable")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="the steps whose names start so")
    parser.add_argument(
        "--rehearse", action="store_true", help="accept stand-ins for the GPU; nothing counts as passed"
    )
    options = parser.parse_args()
    options.build = (options.build or (CHECKOUT / "build" if CHECKOUT else Path())).resolve()
    options.report = options.report or options.build / "gpu-report.txt"
    return options


def find_bundle(build: Path) -> Bundle:
    """In a checkout, a bundle that is missing or stale is built, if this machine can."""
    if CHECKOUT is None:
        return Bundle(HERE)
    try:
        bundle = Bundle(build / "gpu-bundle")
        bundle.require_made_from(CHECKOUT, build)
    except CannotRunError as cause:
        print(f"Building, because {cause}", flush=True)
        # The name that make was given, since its dependency files know no other.
        name = build.relative_to(CHECKOUT) if build.is_relative_to(CHECKOUT) else build
        command = ["make", "--no-print-directory", "-C", str(CHECKOUT), "gpu-bundle", f"BUILD={name}"]
        outside_make = {key: value for key, value in os.environ.items() if key not in ("MAKEFLAGS", "MAKELEVEL")}
        if not shutil.which("make") or subprocess.run(command, env=outside_make).returncode != 0:
            raise CannotRunError(
                f"{cause}. It cannot be built here: run `make gpu-bundle` where it can, and copy that folder"
            ) from cause
        bundle = Bundle(build / "gpu-bundle")
    return bundle


def python_paths(options: argparse.Namespace) -> list[str]:
    """In order of preference. Links stay, since they tell a Python which environment it is in."""
    venv = options.build / "venv/bin/python"
    paths = [*options.python, sys.executable, *([venv] if CHECKOUT and venv.exists() else [])]
    return list(dict.fromkeys(os.path.abspath(shutil.which(os.path.expanduser(path)) or path) for path in paths))


def chosen(steps: list[Step], prefixes: list[str]) -> list[Step]:
    """With the steps that those need."""
    for prefix in prefixes:
        if not any(step.name.startswith(prefix) for step in steps):
            raise CannotRunError(f"no step's name starts with '{prefix}'; use {' '.join(step.name for step in steps)}")
    names = {step.name for step in steps if step.name.startswith(tuple(prefixes))}
    for step in reversed(steps):
        if step.name in names:
            names.update(step.needs)
    return [step for step in steps if step.name in names]


def run_test(options: argparse.Namespace, report: Report) -> None:
    start = time.monotonic()
    report.describe({"Command": shlex.join(sys.argv), **host_facts()})
    logs = options.build / "gpu-test-logs"
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    environment = clean_environment()
    gpu = Gpu.find(environment, logs)
    if gpu.why_unreal() and not options.rehearse:
        raise NoGpuError(gpu.why_unreal())
    report.describe(gpu.facts())

    before_building = time.monotonic()
    bundle = find_bundle(options.build)
    deadline = start + SECONDS + time.monotonic() - before_building
    spares = bundle.spares_needed(environment)
    environment = with_libraries(environment, spares)
    report.describe({"sennit": bundle.origin, "Spares": ", ".join(sorted(each.name for each in spares)) or "none used"})
    pythons = [Python.at(path, environment, logs) for path in python_paths(options)]
    for python in pythons:
        report.describe({"Python": str(python)})

    bed = Testbed(bundle, gpu, pythons, environment, logs, options.rehearse)
    extensions = Extensions(bed)
    steps = chosen(all_steps(bed, extensions), options.only)
    try:
        if any(step.name == Extensions.STEP and not step.obstacle for step in steps):
            extensions.start()
        for step, result in zip(steps, run_steps(steps, logs, environment, deadline), strict=True):
            report.add(result, optional=step.optional)
    finally:
        extensions.stop()


def main() -> int:
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))  # so that the running step is ended
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # steps that hang are aborted

    try:
        report = Report(options.report, rehearsal=options.rehearse)
    except OSError as error:
        print(f"NOT RUN: cannot write {options.report} ({error.strerror}); name another file", file=sys.stderr)
        return CANNOT_RUN
    try:
        run_test(options, report)
    except NoGpuError as cause:
        report.close(f"NOT RUN: there is no GPU: {cause}")
        return NO_GPU
    except (CannotRunError, OSError) as cause:
        report.close(f"NOT RUN: {cause}")
        return CANNOT_RUN
    report.close(report.totals())
    if report.counts[FAILED]:
        return STEP_FAILED
    if report.missing:
        return INCOMPLETE
    return 0 if report.counts[PASSED] else NO_GPU


if __name__ == "__main__":
    sys.exit(main())
