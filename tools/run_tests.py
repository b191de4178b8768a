"""Runs GoogleTest programs and pytest files, each under a deadline, and adds up their results."""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

LOG_LINES_SHOWN = 150
PYTEST_COLLECTED_NOTHING = 5

stopping = threading.Event()
printing = threading.Lock()


@dataclass
class Results:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # test and reason

    def add(self, other: "Results") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"


def skip_reason(skipped: ElementTree.Element) -> str:
    """Both frameworks put a source location beside the reason."""
    message = skipped.get("message", "")
    if message == "collection skipped":
        message = (skipped.text or "").partition("Skipped: ")[2][:-2]  # from "('FILE', LINE, 'Skipped: REASON')"
    return " ".join(re.sub(r"^\S+:\d+\n", "", message).split()) or "no reason given"


def read_report(report: Path) -> Results:
    """Reads the JUnit XML that both frameworks write."""
    results = Results()
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")
        if case.find("failure") is not None or case.find("error") is not None:
            results.failed.append(name)
        elif (skipped := case.find("skipped")) is not None:
            results.skipped.append((name, skip_reason(skipped)))
        elif case.get("status") == "notrun":
            results.skipped.append((name, "disabled"))
        else:
            results.passed += 1
    return results


def run_until(deadline: float, command: list[str], log: Path, build: Path) -> int | None:
    """Returns the exit status, or None at the deadline. Ends whatever the command leaves in its process group."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"BUILD": str(build)},
            start_new_session=True,
        )
    end = time.monotonic() + deadline
    try:
        while process.poll() is None and time.monotonic() < end and not stopping.wait(0.05):
            pass
        return process.returncode
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def describe_end(status: int | None, deadline: float) -> str:
    if status is None:
        return f"still running after {deadline:g} s"
    if status < 0:
        return f"ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}"


def run_suite(suite: Path, build: Path, deadline: float, log: Path) -> Results:
    """A crash, a timeout, a bad exit status or a lack of tests counts as one failure of the suite itself."""
    report = log.with_suffix(".xml")
    report.unlink(missing_ok=True)
    if suite.suffix == ".py":
        command = [sys.executable, "-m", "pytest", f"--junitxml={report}", str(suite)]
        good_statuses = {0, PYTEST_COLLECTED_NOTHING}  # a file may skip as a whole
    else:
        command = [str(suite.absolute()), f"--gtest_output=xml:{report}"]
        good_statuses = {0}

    try:
        status = run_until(deadline, command, log, build)
    except OSError as error:
        return Results(failed=[f"{suite}: cannot start: {error.strerror}"])
    try:
        results = read_report(report)
    except (OSError, ElementTree.ParseError):
        return Results(failed=[f"{suite}: no report, {describe_end(status, deadline)}"])
    if status not in good_statuses and not results.failed:
        results.failed.append(f"{suite}: {describe_end(status, deadline)}")
    if results == Results():
        results.failed.append(f"{suite}: has no tests")
    return results


def show_log(log: Path) -> None:
    """Prints the end of a log, without GoogleTest's lines about tests that passed."""
    passed = r"^(\[ RUN      \] .*\n\[       OK \] .*|\[----------\].*|)\n"
    lines = re.sub(passed, "", log.read_text(errors="replace"), flags=re.MULTILINE).splitlines()
    print(*lines[-LOG_LINES_SHOWN:], f"(the whole output is in {log})", sep="\n", flush=True)


def show_summary(total: Results) -> None:
    tests_by_reason = defaultdict(list)
    for name, reason in total.skipped:
        tests_by_reason[reason].append(name)
    for reason, names in tests_by_reason.items():
        print(f"SKIPPED: {reason}", *names, sep="\n    ")
    for name in total.failed:
        print(f"FAILED: {name}")
    print(total)


def run_in_turn(take: Callable[[], Path], build: Path, deadline: float) -> Results:
    """Runs suites until `take` raises IndexError."""
    total = Results()
    while True:
        try:
            suite = take()
        except IndexError:
            return total
        log = build / "test-logs" / f"{suite.parent.name}-{suite.stem}.log"
        start = time.monotonic()
        results = run_suite(suite, build, deadline, log)
        if stopping.is_set():
            return total
        with printing:
            if results.failed:
                show_log(log)
            verdict = "FAIL" if results.failed else "ok  "
            print(f"  {verdict} {suite} ({results}; {time.monotonic() - start:.0f} s)", flush=True)
        total.add(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder; logs go to its test-logs/")
    parser.add_argument("--deadline", type=float, required=True, help="seconds for each suite")
    parser.add_argument("--two-at-once", action="store_true", help="work from both ends of the list")
    parser.add_argument("suites", type=Path, nargs="+", help="GoogleTest programs and pytest files")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that running suites are ended too

    (arguments.build / "test-logs").mkdir(parents=True, exist_ok=True)
    # From both ends, since neighbours are alike: the first suites mostly wait, and the last mostly compute.
    waiting = deque(arguments.suites)
    ends = [waiting.popleft, waiting.pop] if arguments.two_at_once else [waiting.popleft]
    total = Results()
    with ThreadPoolExecutor() as threads:
        try:
            for lane in [threads.submit(run_in_turn, end, arguments.build, arguments.deadline) for end in ends]:
                total.add(lane.result())
        finally:
            stopping.set()
    show_summary(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    sys.exit(main())
