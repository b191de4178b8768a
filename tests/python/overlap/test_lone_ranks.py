"""What one rank or one thread does by itself, and scripts that reach into PyTorch."""

import functools
import gc
import threading
import time
import weakref

import pytest
import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit

WIDTH = 256


def wrapped(overlapped, make=None, width=WIDTH, **options):
    torch.manual_seed(0)
    module = make() if make else nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
    model = DistributedDataParallel(module, **options)
    torch.manual_seed(1 + dist.get_rank())
    return sennit.overlap(model) if overlapped else model


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def backward(model, width=WIDTH):
    model(torch.randn(8, width)).square().sum().backward()


def clip_after_a_lone_act(rank, size, act):
    model = wrapped(True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scaler = torch.amp.GradScaler("cpu", init_scale=3.0)
    norms = []
    for step in range(12):
        scaler.scale(model(torch.randn(8, WIDTH)).square().sum()).backward()
        if rank == 0 and act == "read":
            assert all(parameter.grad.abs().max() > 0 for parameter in model.parameters()), "a gradient is zero"
        if rank == 0 and act == "flush":
            sennit.flush()
        scaler.unscale_(optimizer)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if rank == 0 and act == "compile" and step == 6:
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    return norms, weights(model), sennit.report(model)["deferred_updates"]


@pytest.mark.parametrize("act", ["read", "flush", "compile"])
def test_replicas_clip_by_the_same_bits_whatever_one_rank_does(act):
    first, second = ranks.run(clip_after_a_lone_act, 2, act, backend="sennit")
    assert first[0] == second[0]
    assert torch.equal(first[1], second[1])
    assert second[2] > 0


def edit_then_take_the_norm(rank, size):
    model = wrapped(True)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(6):
        optimizer.zero_grad()
        backward(model)
        for parameter in model.parameters():
            parameter.grad.data.fill_(2)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        optimizer.step()
    return norm, len(weights(model))


def test_a_norm_follows_edits_to_the_gradient():
    for norm, count in ranks.run(edit_then_take_the_norm, 2, backend="sennit"):
        assert norm == pytest.approx(2 * count**0.5)


def read_in_a_thread_while_clearing(rank, size):
    results = []
    for overlapped in (False, True):
        model = wrapped(overlapped, width=1024)
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        for step in range(9):
            backward(model, 1024)
            optimizer.step()
            dist.barrier()
            reader = threading.Thread(target=weights, args=(model,))
            reader.start()
            time.sleep(0.002 * step)
            optimizer.zero_grad()
            reader.join()
            assert all(parameter.grad is None for parameter in model.parameters()), "a gradient has come back"
        results.append(weights(model))
    return results


def test_a_reading_thread_does_not_undo_zero_grad():
    for plain, overlapped in ranks.run(read_in_a_thread_while_clearing, 2, backend="sennit"):
        assert torch.equal(plain, overlapped)


def train_both_ways(make=None, width=WIDTH, **options):
    results = []
    for overlapped in (False, True):
        model = wrapped(overlapped, make, **options)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(7):
            backward(model, width)
            optimizer.step()
            optimizer.zero_grad()
        results.append(weights(model))
    return *results, sennit.report(model)


def train_with_a_patched_step(rank, size):
    original = torch.optim.SGD.step

    @functools.wraps(original)
    def clamp_then_step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad.clamp_(-1e-3, 1e-3)
        return original(self)

    torch.optim.SGD.step = clamp_then_step
    return train_both_ways()


def test_a_patched_step_is_run_as_it_is():
    for plain, overlapped, report in ranks.run(train_with_a_patched_step, 2, backend="sennit"):
        assert torch.equal(plain, overlapped)
        assert report["deferred_updates"] == 0 and "SGD" in report["reasons"][0]


class SumInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        dist.all_reduce(gradient)
        return gradient


class HeadOnSomeRanks(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        x = SumInBackward.apply(self.body(x))
        return self.head(x) if dist.get_rank() else x


def train_with_a_collective_in_backward(rank, size):
    return train_both_ways(HeadOnSomeRanks, 8, find_unused_parameters=True)


@pytest.mark.parametrize("backend", ["sennit", "served", "gloo"])
def test_unused_parameters_do_not_cross_the_scripts_collectives(backend):
    for plain, overlapped, report in ranks.run(train_with_a_collective_in_backward, 2, backend=backend):
        assert torch.equal(plain, overlapped)
        assert not report["active"] and "collectives run during backward" in report["reasons"][0]


def look_through_numpy_then_accumulate_and_clip(rank, size):
    model = wrapped(True)
    optimizer = torch.optim.AdamW(model.parameters())
    assert all(parameter.detach().numpy().any() for parameter in model.parameters()), "a parameter is zero"
    for step in range(1, 21):
        backward(model)
        if step % 5 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    return sennit.report(model)


def test_neither_an_old_numpy_view_nor_rare_clipping_ends_the_overlap():
    for report in ranks.run(look_through_numpy_then_accumulate_and_clip, 2, backend="sennit"):
        assert report["pending_updates"] == 4 and report["reasons"] == []


def drop_a_model_with_a_callback(rank, size):
    def train():
        model = wrapped(True)
        sennit.after_update(model, lambda _: model.training)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(5):
            backward(model)
            optimizer.step()
        return weakref.ref(model.module[0].weight)

    weight = train()
    sennit.flush()
    for _ in range(2):
        gc.collect()
    return weight() is None


def test_a_dropped_model_is_freed():
    assert ranks.run(drop_a_model_with_a_callback, 2, backend="sennit") == [True, True]
