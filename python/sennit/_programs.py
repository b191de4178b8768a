"""What the commands in pyproject.toml run: each becomes the program of its name, beside the library's folder."""

import os
import signal
import sys
from pathlib import Path

from sennit import _library

_MISSING_PART = 125  # as from `sennit run`


def main() -> None:
    name = Path(sys.argv[0]).resolve().name
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        program = _library.path().parents[1] / "bin" / name
        os.execve(program, [str(program), *sys.argv[1:]], _variables_at_start())
    except ImportError as error:
        complaint = str(error)
    except OSError as error:
        complaint = f"cannot run {program}: {error.strerror}; build or install sennit again"
    print(f"{name}: {complaint}", file=sys.stderr)
    sys.exit(_MISSING_PART)


def _variables_at_start() -> dict[bytes, bytes]:
    """In the C locale Python sets LC_CTYPE, which the job would inherit."""
    try:
        entries = [entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in entries if name}
