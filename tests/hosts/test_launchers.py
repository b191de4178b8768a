"""Launchers across hosts, with no variable of sennit's."""

import sys

import pytest

PERF = "all_reduce_perf -b 64K -e 64K -n 2"

# Stands in for ssh. The rig's own launcher variables must not reach the ranks.
AGENT = """#!/bin/sh
host=$1; shift
exec "$RIG" --enter "$host" -- env -u RANK -u WORLD_SIZE -u MASTER_ADDR -u MASTER_PORT sh -c "$*"
"""


@pytest.fixture
def mpirun(cluster):
    cluster.needs("mpirun")
    agent = cluster.folder / "agent"
    agent.write_text(AGENT)
    agent.chmod(0o755)

    def run_from_host0(arguments):
        names = "printf '10.77.0.1 host0\\n10.77.0.2 host1\\n' >names; mount --bind names /etc/hosts"
        command = f"mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent {agent} {arguments} {PERF}"
        return cluster.rig("--count", "2", "--setup", names, "--once", "--", str(agent), "host0", command)

    return run_from_host0


@pytest.mark.parametrize("hosts", ["host0:3", "host1:3", "host0:1,host1:2"])
def test_mpirun_needs_no_variable(cluster, mpirun, hosts):
    done = mpirun(f"--host {hosts} -np 3")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("#  Rank ") == 3
    cluster.expect_right_sums(done.stdout)


def test_torchruns_store_keeps_its_port(cluster):
    store = f'{sys.executable} -c \'import socket, subprocess, sys; store = socket.create_server(("", 29500)); '
    store += "sys.exit(subprocess.call(sys.argv[1:]))'"
    variables = "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True"
    cluster.passes(2, f"{variables} {store} {PERF} && {variables} TORCHELASTIC_RESTART_COUNT=$RANK {store} {PERF}")
