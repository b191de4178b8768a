"""Checked all-reduces of 1 MiB on the PyTorch backend: as many as the argument says. It ends as a perf program does."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("sennit")
rank, size = dist.get_rank(), dist.get_world_size()
pattern = torch.arange(1 << 18, dtype=torch.int32)
for step in range(int(sys.argv[1])):
    tensor = pattern * (rank + 1) + step
    dist.all_reduce(tensor)
    if not torch.equal(tensor, pattern * (size * (size + 1) // 2) + step * size):
        sys.exit(f"wrong sums in step {step}")
print("Out of bounds values : 0 OK")
