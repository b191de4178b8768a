"""What the tests of `make gpu-test` share: the bundle that make has built, and stand-ins to run it on."""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2].resolve()
BUILD = (ROOT / os.environ.get("BUILD", "build")).resolve()
BUNDLE = BUILD / "gpu-bundle"
STAND_INS = f"{BUILD}/tests/fake-cuda:{BUILD}/tests/stand-ins"
FULL = "TEST_FULL" in os.environ
DEADLINE = 280


@dataclass
class Run:
    status: int
    out: str
    report: str

    def __str__(self) -> str:
        return f"status {self.status}\n{self.out}\n{self.report[-20000:]}"

    @property
    def last_line(self) -> str:
        return self.out.splitlines()[-1]

    @property
    def rehearsed(self) -> list[str]:
        return re.findall(r"^skipped (\S+) .*: it succeeded in a rehearsal", self.out, re.MULTILINE)


def environment(folder: Path, variables: dict[str, object]) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "TMPDIR")}
    stand_ins = {"LD_LIBRARY_PATH": STAND_INS, "STAND_IN_FOLDER": str(folder)}
    return kept | stand_ins | {name: str(value) for name, value in variables.items()}


def execute(command: list[str | Path], folder: Path, **variables: object) -> Run:
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment(folder, variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=DEADLINE,
    )
    report = folder / "gpu-report.txt"
    return Run(done.returncode, done.stdout, report.read_text() if report.exists() else "")


def run_bundle(folder: Path, *flags: str | Path, bundle: Path = BUNDLE, **variables: object) -> Run:
    return execute([sys.executable, bundle / "run.py", *flags], folder, **variables)


def write_script(file: Path, body: str) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)
    return file


def has_ended(process: int | str) -> bool:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.02)
    return False
