"""The commands of quick-start.md and recipes.md, as they are written there, with fewer ranks and smaller sizes."""

import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from obstacles import hosts_file

DOCS = Path(__file__).parents[2] / "docs"
NAMES = hosts_file("127.0.0.1 localhost", "10.77.0.1 a host0 train-0.ranks", "10.77.0.2 b host1")
RIG_VARIABLES = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT"
# Stands in for ssh.
AGENT = f"""#!/bin/sh
case $1 in a) host=host0 ;; b) host=host1 ;; esac; shift
exec "$RIG" --enter $host -- sh -c "unset {RIG_VARIABLES}; $*"
"""

slow = pytest.mark.skipif("TEST_FULL" not in os.environ, reason="recipes with torchrun run only in make test-full")


def blocks(page: str, section: str, language: str = "sh") -> list[str]:
    body = (DOCS / page).read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", body, flags=re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} under '{section}'"
    return [re.sub(r"(ranks |node |:)8\b", r"\g<1>2", block).replace("128M", "128K") for block in found]


@pytest.fixture
def follow(cluster):
    def on_hosts(count: int, script: str) -> str:
        """The script runs on every host, with its number in NODE, and must succeed."""
        (cluster.folder / "train.py").write_text(blocks("quick-start.md", "Train", "python")[0])
        preamble = f"set -e; NODE=$RANK; unset {RIG_VARIABLES} SENNIT_TIMEOUT; PATH=$PATH:{Path(sys.executable).parent}"
        hosts = cluster.run(count, f"{preamble}\n{script}", "--setup", NAMES, "--limit", "280")
        output = "\n".join(host.output for host in hosts)
        assert [host.status for host in hosts] == [0] * count, output
        return output

    return on_hosts


def expect_a_whole_job(output: str, ranks: int, compares_hosts: bool) -> None:
    assert "descriptors" in output and ("links on 10.77.0.0/24" in output) == compares_hosts, output
    assert "Out of bounds values : 0 OK" in output and output.count("#  Rank ") == ranks, output
    assert sorted(re.findall(r"rank (\d) is done", output)) == [str(rank) for rank in range(ranks)], output


@slow
def test_the_quick_start(follow):
    output = follow(1, "".join(blocks("quick-start.md", "Check and measure") + blocks("quick-start.md", "Train")))
    expect_a_whole_job(output, 2, compares_hosts=False)
    assert "from step 4 the plan is" in output


@slow
def test_torchrun(follow):
    expect_a_whole_job(follow(2, blocks("recipes.md", "torchrun")[0]), 4, compares_hosts=True)


@slow
def test_mpirun(cluster, follow):
    cluster.needs("mpirun")
    for name, text in {"agent": AGENT, "nccl_program": "#!/bin/sh\necho net: $NCCL_NET_PLUGIN\n"}.items():
        (cluster.folder / name).write_text(text)
        (cluster.folder / name).chmod(0o755)
    site = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=$PWD/agent"
    output = follow(2, f"((NODE == 0)) || exit 0; export {site}\n" + "".join(blocks("recipes.md", "mpirun")))
    expect_a_whole_job(output, 4, compares_hosts=True)
    assert output.count("net: sennit") == 4


@slow
def test_the_script_of_the_kubernetes_pod(follow):
    (manifest,) = blocks("recipes.md", "Kubernetes", "yaml")
    script = textwrap.dedent(re.search(r"- \|\n((?: {14}.*\n)+)", manifest)[1])
    expect_a_whole_job(follow(2, f"JOB_COMPLETION_INDEX=$NODE\n{script}"), 4, compares_hosts=True)


def test_another_launcher(cluster, follow):
    cluster.expect_right_sums(follow(2, blocks("recipes.md", "Another launcher")[0].replace("RANK=0", "RANK=$NODE")))
