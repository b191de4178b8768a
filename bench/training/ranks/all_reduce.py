"""Times dist.all_reduce at each size, and checks the sums."""

import argparse
import statistics
import sys
import time

import torch
import torch.distributed as dist

from bench.training.ranks.turns import answer, turns

BATCH_BYTES = 8 << 20
MOST_CALLS = 100  # each call doubles the values, which must stay finite


def time_batch(values: torch.Tensor) -> float:
    """Microseconds per call, on two ranks."""
    calls = max(1, min(MOST_CALLS, BATCH_BYTES // values.nbytes))
    values.fill_(1 + dist.get_rank())
    dist.barrier()
    start = time.monotonic()
    for _ in range(calls):
        dist.all_reduce(values)
    seconds = time.monotonic() - start
    if any(float(extreme) != 3 * 2.0 ** (calls - 1) for extreme in values.aminmax()):
        sys.exit(f"a sum of {values.nbytes} bytes is wrong")
    return 1e6 * seconds / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("sizes", type=int, nargs="+")
    options = parser.parse_args()
    dist.init_process_group(options.backend)
    buffers = [torch.empty(size // 4) for size in options.sizes]
    for values in buffers:
        time_batch(values)
    for batches in turns():
        answer(us=[statistics.median(time_batch(values) for _ in range(batches)) for values in buffers])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
