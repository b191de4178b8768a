"""The layer's CUDA branches, with stand-ins for PyTorch's streams and graphs. They show the calls, not a GPU's work."""

import contextlib
from types import SimpleNamespace

import ranks
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit
from sennit._overlap.channel import Channel


def test_late_work_runs_on_the_training_stream_and_the_reader_waits_for_it(monkeypatch):
    calls = []
    training = SimpleNamespace(name="training")
    side = SimpleNamespace(name="side", wait_stream=lambda other: calls.append(f"side waits for {other.name}"))
    current = [training]

    @contextlib.contextmanager
    def enter(stream):
        current.append(stream)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current[-1])
    monkeypatch.setattr(torch.cuda, "stream", enter)
    channel = Channel(SimpleNamespace(rank=lambda: 0, size=lambda: 2), torch.device("cuda", 0))
    for reader in (training, side):
        with enter(reader), channel.on_training_stream():
            calls.append(f"work on {current[-1].name}")
    assert calls == ["work on training", "work on training", "side waits for training"]


def capture_between_steps(rank, size):
    at_capture = []
    torch.cuda.CUDAGraph.capture_begin = lambda graph: at_capture.append(sennit.report(model)["pending_updates"])
    model = sennit.overlap(DistributedDataParallel(nn.Linear(8, 8)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    pending = []
    for step in range(7):
        model(torch.randn(2, 8)).sum().backward()
        optimizer.step()
        pending.append(sennit.report(model)["pending_updates"])
        if step == 4 and rank == 0:
            torch.cuda.CUDAGraph.capture_begin(None)
    return pending, at_capture, model.module.weight.detach()


def test_nothing_is_pending_at_or_after_a_graph_capture():
    capturing, other = ranks.run(capture_between_steps, 2, backend="sennit")
    assert capturing[:2] == ([0, 0, 0, 2, 2, 0, 0], [0])
    assert other[0] == [0, 0, 0, 2, 2, 2, 2]
    assert torch.equal(capturing[2], other[2])
