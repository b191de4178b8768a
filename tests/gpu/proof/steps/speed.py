"""All-reduce through NCCL, over sennit and over NCCL's own Socket transport, in turns. Both use TCP on loopback."""

import time
from collections import defaultdict
from functools import partial
from statistics import median

from proof.runner import Attempt, Step
from proof.steps.collectives import COLLNET, NET, SOCKET, run_through_nccl
from proof.testbed import Testbed

TARGET = 1.3
ROUNDS = 5
TCP = {"SENNIT_TRANSPORT": "tcp"}
# At each size the faster of these counts.
PEERS = {
    "Socket": SOCKET,
    "Socket with 4 threads": SOCKET | {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "2"},
}
OURS = {"sennit's net": NET | TCP, "sennit's CollNet": COLLNET | TCP}

# Bus bandwidth in GB/s, by size and contender, with one entry for each round.
Rates = dict[int, dict[str, list[float]]]


def compare(rates: Rates) -> list[str]:
    lines = []
    for size, of in rates.items():
        _, peer = max((median(of[name]), name) for name in PEERS)
        lines.append(f"{size / (1 << 20):g} MiB: {peer} {median(of[peer]):.2f} GB/s, median of {len(of[peer])}")
        for name in OURS:
            ratio = median(of[name]) / median(of[peer])
            rounds = [ours / theirs for ours, theirs in zip(of[name], of[peer], strict=True)]
            lines.append(
                f"  {name} {median(of[name]):.2f} GB/s, {ratio:.2f}x (rounds {min(rounds):.2f} to {max(rounds):.2f}); "
                f"target {TARGET}x {'met' if ratio >= TARGET else 'missed'}"
            )
    return lines


def race(bed: Testbed, attempt: Attempt) -> None:
    command = f"all_reduce {'-b 16K -e 64K' if bed.rehearsal else '-b 16M -e 64M'} -f 4 -n 8 -w 2"
    contenders = list((PEERS | OURS).items())
    rates: Rates = defaultdict(lambda: defaultdict(list))
    for number in range(ROUNDS):
        start = time.monotonic()
        for name, variables in reversed(contenders) if number % 2 else contenders:
            for row in run_through_nccl(bed, attempt, command, variables):
                rates[row["size"]][name].append(row["in_place"]["bus_bw"])
        attempt.figures[:] = compare(rates)
        now = time.monotonic()
        if now + 1.5 * (now - start) > attempt.deadline:
            break


def steps(bed: Testbed) -> list[Step]:
    return [Step("speed-all-reduce", 45, partial(race, bed))]
