"""Small steps for the functions that ranks.py runs."""

import time

import torch
import torch.distributed as dist


def store():
    return dist.distributed_c10d._get_default_store()


def total(value, group=None):
    tensor = torch.tensor(value)
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
