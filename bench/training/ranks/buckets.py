"""Times DDP over Gloo at each bucket size that a turn names, in MiB."""

import sys
import time

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.training.ranks import jobs
from bench.training.ranks.turns import answer, turns

STEPS = 3  # DDP's first step has one bucket, and its second makes the real ones


def time_steps(job: jobs.Job, bucket_mb: int) -> list[float]:
    model = DistributedDataParallel(job.model, bucket_cap_mb=bucket_mb, init_sync=False)
    seconds = []
    for _ in range(STEPS):
        start = time.monotonic()
        inputs, targets = job.batch()
        job.loss(model(inputs), targets).backward()  # type: ignore[no-untyped-call]
        job.update()
        seconds.append(time.monotonic() - start)
    return seconds


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for size in turns():
        answer(seconds=min(time_steps(jobs.make(sys.argv[1], dist.get_rank()), size)[1:]))
    dist.destroy_process_group()
