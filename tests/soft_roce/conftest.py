"""Runs bash scripts in the Soft-RoCE guest of tests/rig/guest, whose --help describes it. One boot serves a file."""

import json
import os
import select
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

RIG = Path(__file__).parents[1] / "rig/guest"
BUILD = Path(os.environ.get("BUILD", "build")).resolve()
CANNOT_RUN, TIMED_OUT = 77, 124
BOOT_SECONDS = 120
# On a busy machine two crawl, as each spins while the other is not running.
CPUS = 2 if "TEST_FULL" in os.environ else 1

# Each case gets a new network and its own process namespace, so that it leaves nothing to the next.
SERVER = """
echo ready
while read -r folder pairs limit; do
  cd "$CASES/$folder" && wire "$pairs" || exit
  read -r before </sys/class/net/lo/statistics/tx_bytes
  unshare --pid --fork --kill-child --mount-proc timeout --kill-after 5 "$limit" bash -e script </dev/null &>output
  status=$?
  grep -H . /sys/class/infiniband/*/ports/1/hw_counters/* /sys/class/net/ve*/statistics/tx_bytes >counters
  echo "/lo/tx_bytes:$(($(</sys/class/net/lo/statistics/tx_bytes) - before))" >>counters
  tc -json -stats qdisc >queues
  echo $status
done
"""

# `ranks COUNT COMMAND...` leaves each rank's output and status in files. The command may be a function.
PRELUDE = """
ranks() {
  local rank started=()
  for ((rank = 0; rank < $1; rank++)); do
    (set +e; as-rank $rank $1 bash -ec '"$@"' rank "${@:2}" &>output$rank; echo $? >status$rank) &
    started+=($!)
  done
  wait "${started[@]}"
}
set -a
"""


@dataclass
class Rank:
    status: int
    output: str


@dataclass
class Case:
    """What a script left behind."""

    folder: Path
    status: int

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.read("output")

    @property
    def ranks(self) -> list[Rank]:
        count = len(list(self.folder.glob("status*")))
        return [Rank(int(self.read(f"status{rank}")), self.read(f"output{rank}")) for rank in range(count)]

    def counter(self, device: str, name: str) -> int:
        """Such as ("rxe0", "sent_pkts") or ("ve0", "tx_bytes"). All TCP is in ("lo", "tx_bytes")."""
        values = dict(line.rsplit(":", 1) for line in self.read("counters").splitlines())
        return next(int(value) for path, value in values.items() if f"/{device}/" in path and path.endswith(f"/{name}"))

    @property
    def dropped(self) -> int:
        """Packets, by all queueing disciplines."""
        return sum(queue["drops"] for queue in json.loads(self.read("queues")))

    @property
    def verbs_bytes(self) -> int:
        """Sent over the veths."""
        lines = self.read("counters").splitlines()
        return sum(int(line.rsplit(":", 1)[1]) for line in lines if line.startswith("/sys/class/net/"))

    def expect_verbs_carried(self, least: int) -> None:
        """At least that many bytes, and more than TCP, which stands in whenever loss has stalled every rail."""
        assert self.verbs_bytes >= max(least, self.counter("lo", "tx_bytes")), str(self)

    def expect_right_results(self) -> None:
        """Of a perf program."""
        assert {rank.status for rank in self.ranks} == {0}, str(self)
        assert "Out of bounds values : 0 OK" in self.ranks[0].output, str(self)

    def __str__(self) -> str:
        outputs = [f"--- {path.name}\n{self.read(path.name)[-6000:]}" for path in sorted(self.folder.glob("output*"))]
        return "\n".join([f"status {self.status} in {self.folder}", *outputs])


class Guest:
    # For a case that does not demand verbs. It could otherwise end over TCP before its rails are up.
    SLOW_TCP = "tc qdisc add dev lo root tbf rate 4mbit burst 128k latency 10s; trap 'tc qdisc del dev lo root' EXIT\n"

    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self.folders = folders
        self.process: subprocess.Popen[str] | None = None

    def run(self, script: str, pairs: int = 1, limit: int = 120) -> Case:
        """Runs `script` by bash -e, in a folder of its own. It must end with status 0 within `limit` seconds."""
        if self.process is None:
            self.boot()
        folder = self.folders.mktemp("case")
        (folder / "script").write_text(PRELUDE + script)
        print(folder.name, pairs, limit, file=self.process.stdin, flush=True)
        answer = self.answer(limit + 60)
        case = Case(folder, int(answer or TIMED_OUT))
        assert answer, f"the guest hung or died: {self.errors.read_text()}\n{case}"
        assert case.status == 0, str(case)
        return case

    def boot(self) -> None:
        cases = self.folders.getbasetemp()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SENNIT_"))}
        path = f"{BUILD}/bin:{BUILD}/tests:{os.environ['PATH']}"
        options = ["--cpus", str(CPUS), "--pairs", "0", "--limit", "86400"]
        self.errors = cases / "guest-errors"
        with self.errors.open("w") as errors:
            self.process = process = subprocess.Popen(
                [RIG, *options, "--input", "--write", cases, "--", "bash", "-c", SERVER],
                env=inherited | {"PATH": path, "BUILD": str(BUILD), "CASES": str(cases)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        if not self.answer(BOOT_SECONDS):
            (pytest.skip if process.returncode == CANNOT_RUN else pytest.fail)(self.errors.read_text().strip())

    def answer(self, seconds: float) -> str:
        """Without one the guest is given up, and the next case boots another."""
        line = ""
        try:
            if select.select([self.process.stdout], [], [], seconds)[0]:
                line = self.process.stdout.readline()
                if not line:
                    self.process.wait(seconds)
        finally:
            if not line:
                self.stop()
        return line

    def stop(self) -> None:
        if self.process is not None:
            with self.process:
                self.process.kill()
            self.process = None


@dataclass
class Wire:
    """The first pair, perfect or not."""

    lossy: bool

    @property
    def setup(self) -> str:
        """The largest packets are the quickest to emulate."""
        script = "for end in ve0 ve1; do ip link set $end mtu 4200; done\n"
        if self.lossy:
            # Without a delay no packet could overtake another. By default a lost last packet would cost 4 s.
            netem = "netem limit 10000 loss 1% delay 200us reorder 1%"
            script += f"for end in ve0 ve1; do tc qdisc add dev $end root {netem}; done; NCCL_IB_TIMEOUT=14\n"
        return script

    def expect_felt(self, case: Case) -> None:
        assert (case.dropped > 0) == self.lossy, str(case)


@pytest.fixture(params=["clean", "lossy"])
def wire(request: pytest.FixtureRequest) -> Wire:
    return Wire(request.param == "lossy")


@pytest.fixture
def clean_wire() -> Wire:
    return Wire(lossy=False)


@pytest.fixture(scope="session")
def guest(tmp_path_factory: pytest.TempPathFactory):
    guest = Guest(tmp_path_factory)
    yield guest
    guest.stop()
