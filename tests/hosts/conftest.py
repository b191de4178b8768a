"""Runs all_reduce_perf, or any shell command, on the private hosts of tests/rig/hosts."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

RIG = Path(__file__).parents[1] / "rig/hosts"
PROGRAMS = Path(os.environ.get("BUILD", "build")).resolve() / "bin"
NOT_PERMITTED = 77

# For a fault that must strike mid-run: returns once host 1 has sent 5 MiB on eth0, which is past the warm-up.
AWAIT_TRAFFIC = """
await_traffic() {
  until (($(</sys/class/net/host1-eth0/statistics/rx_bytes) > 5 << 20)); do
    [[ ! -e status1 ]] || { echo "host 1 ended before the fault" >&2; exit 1; }
    sleep 0.05
  done
}
"""


@dataclass
class Host:
    status: int
    output: str
    sent: dict[str, int]  # bytes, by interface


@dataclass
class Cluster:
    folder: Path

    def rig(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SENNIT_"))}
        variables = inherited | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "RIG": str(RIG), "SENNIT_TIMEOUT": "30"}
        command = [RIG, "--limit", "90", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=290)
        if done.returncode == NOT_PERMITTED:
            pytest.skip(done.stderr.strip())
        return done

    def run(self, count: int, command: str, *options: str, before: str = "", meanwhile: str = "") -> list[Host]:
        """Runs `command` on each host. `before` and `meanwhile` run outside the hosts; all three are bash."""
        (self.folder / "command").write_text(command)
        script = f"""{AWAIT_TRAFFIC}
            {before}
            for ((n = 0; n < {count}; n++)); do
              (set +e; "$RIG" --enter host$n -- bash command >output$n 2>&1; echo $? >status$n) &
            done
            {meanwhile}
            wait
            for ((n = 0; n < {count}; n++)); do ip -netns host$n -json -stats link >links$n; done"""
        done = self.rig("--count", str(count), *options, "--once", "--", "bash", "-ec", script)
        outputs = [path.read_text() for path in sorted(self.folder.glob("output*"))]
        assert done.returncode == 0, "\n".join([done.stderr, *outputs])
        return [self.host(number) for number in range(count)]

    def passes(self, count: int, command: str, *options: str, **scripts: str) -> list[Host]:
        """The same, for a checked run of all_reduce_perf that must succeed."""
        hosts = self.run(count, command, *options, **scripts)
        assert [host.status for host in hosts] == [0] * count, "\n".join(host.output for host in hosts)
        self.expect_right_sums(hosts[0].output)
        return hosts

    @staticmethod
    def expect_right_sums(output: str) -> None:
        assert "Out of bounds values : 0 OK" in output, output

    def host(self, number: int) -> Host:
        status, output, links = (
            (self.folder / f"{name}{number}").read_text() for name in ("status", "output", "links")
        )
        return Host(int(status), output, {link["ifname"]: link["stats64"]["tx"]["bytes"] for link in json.loads(links)})

    @staticmethod
    def needs(program: str) -> None:
        if shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") is None:
            pytest.skip(f"{program} is not installed")


@pytest.fixture
def cluster(tmp_path: Path) -> Cluster:
    return Cluster(tmp_path)
