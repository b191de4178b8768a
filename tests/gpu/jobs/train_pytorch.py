"""Trains a small model with DistributedDataParallel, and saves its weights or compares them with saved ones.

Ranks are given by torchrun's variables.
"""

import argparse
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 16
TIMED_STEPS = 8
# Of the distance that training moved a tensor. One lost or stale gradient gives several hundredths.
TOLERANCE = 1e-3


def new_network(width: int) -> nn.Module:
    """It has large and small parameters, and buffers."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for _ in range(6):
        layers += [nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(width, 10))


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", torch.float64, copy=True) for name, tensor in network.state_dict().items()}


def fit(network: nn.Module, width: int, device: torch.device) -> float:
    """Returns the seconds of a step. No step reads from the device, since that would hide a missing wait."""
    generator = torch.Generator().manual_seed(1 + dist.get_rank())
    batches = torch.randn(STEPS, 64, width, generator=generator).to(device)
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.monotonic()

    for step, batch in enumerate(batches):
        if step == STEPS - TIMED_STEPS:
            start = now()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), batch[:, :10].argmax(dim=1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return (now() - start) / TIMED_STEPS


def compare(first: dict[str, Tensor], last: dict[str, Tensor], saved: dict[str, Tensor]) -> float:
    errors = {name: ((last[name] - saved[name]).norm() / (saved[name] - first[name]).norm()).item() for name in saved}
    for name, error in errors.items():
        if not error <= TOLERANCE:
            sys.exit(f"{name} differs from the saved one by {error:.3g} of its change")
    return max(errors.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--backend")
    parser.add_argument("--save", type=Path, metavar="FOLDER")
    parser.add_argument("--compare", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        print(f"skip: PyTorch {torch.__version__} cannot use the GPU")
        return
    if on_gpu:
        torch.cuda.set_device(options.device)

    dist.init_process_group(options.backend or ("nccl" if on_gpu else "gloo"))
    width = 1024 if on_gpu else 64
    network = new_network(width).to(options.device)
    first = weights_of(network)
    result = f"a step took {fit(network, width, options.device) * 1000:.1f} ms"
    last, file = weights_of(network), f"rank-{dist.get_rank()}.pt"
    dist.destroy_process_group()

    if not all(tensor.isfinite().all() for tensor in last.values()):
        sys.exit("the weights are not finite")
    if options.save:
        torch.save(last, options.save / file)
    if options.compare:
        error = compare(first, last, torch.load(options.compare / file))
        result += f"; the weights equal plain DDP's, to {error:.1e} of their change"
    print(f"result: {result}")


if __name__ == "__main__":
    main()
