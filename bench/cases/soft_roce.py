"""The net table beside perftest, between the two Soft-RoCE devices of one guest."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from bench import parsers
from bench.case import Case, Run
from bench.figures import Verdict, figure
from bench.launch import FOREIGN, RIG_CANNOT_RUN, ROOT
from bench.parsers import Timing
from bench.race import Variant
from bench.results import FailedError, Series, SkippedError
from bench.sizes import KIB, MIB, name_size

# perftest's default size, and the size of NCCL's slots.
BANDWIDTH_SIZES, LATENCY_SIZE = (64 * KIB, 512 * KIB), 8
STREAM_BYTES, ROUND_TRIPS = 48 * MIB, 3000
SENNIT, PERFTEST = "sennit", "perftest"
BANDWIDTH_CHOICES = ("", "--qp 2", "--tx-depth 8", "--post_list 8")
END = "exit status "

# Either contender's two processes get a CPU each. The link's MTU gives the ports their largest, 4096.
PRELUDE = """
ip link set ve0 mtu 4200; ip link set ve1 mtu 4200
both() {
  timeout 120 as-rank 1 2 taskset 2 "$@" >&2 &
  timeout 120 as-rank 0 2 taskset 1 "$@" && wait $!
}
perftest() {
  timeout 120 taskset 2 "$@" --CPU-freq --gid-index 1 --ib-dev rxe1 >/dev/null &
  until grep -q ':4853 0*:0000 0A' /proc/net/tcp*; do kill -0 $! && sleep 0.1 || return; done
  timeout 120 taskset 1 "$@" --CPU-freq --gid-index 1 --ib-dev rxe0 127.0.0.1 && wait $!
}
"""


@dataclass(frozen=True)
class Guest:
    shell: subprocess.Popen[str]
    verbose: bool

    def run(self, script: str) -> str:
        """Standard output and error together."""
        assert self.shell.stdin and self.shell.stdout
        if self.verbose:
            print(f"+ {script.strip()}", file=sys.stderr)
        with contextlib.suppress(BrokenPipeError):
            os.write(self.shell.stdin.fileno(), f"{{ {script}\n}} </dev/null 2>&1; echo {END}$?\n".encode())
        output = ""
        for line in self.shell.stdout:
            if line == f"{END}0\n":
                return output
            if END in line:
                raise FailedError(f"a program in the guest failed\n{script}\n{output[-3000:]}{line}")
            output += line
        if self.shell.wait() == RIG_CANNOT_RUN:
            raise SkippedError(output.strip())
        raise FailedError(f"the guest ended with status {self.shell.returncode}\n{script}\n{output[-3000:]}")


@contextlib.contextmanager
def booted(run: Run) -> Iterator[Guest]:
    limit = 600 + 120 * run.rounds
    rig = [sys.executable, str(ROOT / "tests/rig/guest"), "--limit", str(limit), "--input", "--", "bash"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        rig, env={**inherited, **run.plugin}, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as shell:
        try:
            guest = Guest(shell, run.launcher.verbose)
            guest.run(PRELUDE)
            yield guest
        finally:
            shell.kill()


def number_in(output: str, pattern: str) -> float:
    found = re.search(pattern, output, re.MULTILINE)
    if not found or not float(found[1]) > 0:
        raise FailedError(f"perftest printed no result: {output[-500:]!r}")
    return float(found[1])


def write_bw(guest: Guest, choice: str, size: int, stream_bytes: int) -> float:
    """Microseconds per message. Each queue pair sends --iters of them."""
    iterations = stream_bytes // size // (2 if choice == "--qp 2" else 1)
    flags = f"--size {size} --iters {iterations} --noPeak --perform_warm_up --report_gbits --output bandwidth"
    return size * 8e-3 / number_in(guest.run(f"perftest ib_write_bw {flags} {choice}"), r"^([0-9.]+)$")


def write_lat(guest: Guest, size: int) -> float:
    """The column t_typical, which is half of the median round trip."""
    output = guest.run(f"perftest ib_write_lat --size {size} --iters {ROUND_TRIPS}")
    return number_in(output, rf"^ {size} +{ROUND_TRIPS}\s+\S+\s+\S+\s+([0-9.]+)")


def fabric(guest: Guest, run: Run, size: int, stream_bytes: int) -> float:
    if size == LATENCY_SIZE:
        flags = f"--latency {size} --round-trips {ROUND_TRIPS}"
    else:
        flags = f"--bandwidth {size} --messages {stream_bytes // size}"
    return parsers.sweep(guest.run(f"both {shlex.quote(run.program('fabric'))} {flags}"), [size])[size].us


def size_by_size(time: Callable[[int, int], float]) -> Callable[[Sequence[int], bool], dict[int, Timing]]:
    return lambda sizes, rough: {size: Timing(time(size, STREAM_BYTES // (2 if rough else 1))) for size in sizes}


def measure(run: Run) -> list[Series]:
    with booted(run) as guest:
        sennit = Variant("", size_by_size(partial(fabric, guest, run)))
        latency = Variant("ib_write_lat", size_by_size(lambda size, _: write_lat(guest, size)), most=LATENCY_SIZE)
        bandwidth = [
            Variant(f"ib_write_bw {choice}".strip(), size_by_size(partial(write_bw, guest, choice)), LATENCY_SIZE + 1)
            for choice in BANDWIDTH_CHOICES
        ]
        return run.race({SENNIT: [sennit], PERFTEST: [latency, *bandwidth]}, [LATENCY_SIZE, *BANDWIDTH_SIZES])


def judge(series: Sequence[Series]) -> list[Verdict]:
    def bandwidth(size: int) -> Verdict:
        share = figure(series, lambda us: 100 * us[PERFTEST, size] / us[SENNIT, size])
        return Verdict(f"bandwidth at {name_size(size)}, of `ib_write_bw`", share, ">=", 90, "%")

    slower = figure(series, lambda us: us[SENNIT, LATENCY_SIZE] / us[PERFTEST, LATENCY_SIZE])
    latency = Verdict(f"latency at {name_size(LATENCY_SIZE)}, against `ib_write_lat`", slower, "<=", 1.3)
    return [*map(bandwidth, BANDWIDTH_SIZES), latency]


CASES = [Case("soft-roce", "Verbs on Soft-RoCE, emulated", "µs per message", measure, judge)]
