"""SENNIT_WIRE=bf16 under the backend and the overlap layer, and what it does to training."""

import os
import runpy
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit
from sennit._overlap import link_probe
from sennit._overlap.channel import HeldChannel, open_channel
from sennit._overlap.wire import Wire

NARROW = {"SENNIT_WIRE": "bf16"}
LEAST = (1 << 20) // 4
EXAMPLE = str(Path(__file__).parents[2] / "examples/train_text.py")
STEPS = 7


def values(rank, count):
    return torch.randn(count, generator=torch.Generator().manual_seed(rank))


def narrowed_sum(terms):
    return sum(term.bfloat16().float() for term in terms).bfloat16().float()


def collectives(rank, size):
    large, small, spread, doubles = (
        values(rank, LEAST),
        values(rank, LEAST - 1),
        values(rank, LEAST),
        values(rank, LEAST),
    )
    share, doubles = torch.empty(LEAST // size), doubles.double()
    dist.reduce_scatter_tensor(share, large)
    for tensor in (large, small, doubles):
        dist.all_reduce(tensor)
    dist.broadcast(spread, 0)
    return large, share, small, doubles, spread


def test_the_backend_narrows_large_float32_sums_alone_and_says_so_once():
    outcomes = ranks.succeed(collectives, 2, backend="sennit", env=NARROW)
    terms = [values(rank, LEAST) for rank in range(2)]
    for rank, outcome in enumerate(outcomes):
        large, share, small, doubles, spread = outcome.value
        assert torch.equal(large, narrowed_sum(terms)) and torch.equal(share, large.chunk(2)[rank])
        assert torch.equal(small, values(0, LEAST - 1) + values(1, LEAST - 1))
        assert torch.equal(doubles, terms[0].double() + terms[1].double())
        assert torch.equal(spread, terms[0])
    assert [outcome.stderr.count("SENNIT_WIRE=bf16 is on") for outcome in outcomes] == [1, 0]


def make_model(width):
    """Of many tensors, each far under 1 MiB."""
    torch.manual_seed(0)
    return nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(width, width), nn.Tanh())))


def loss_of(model, width, rank, step):
    return model(values(100 * step + rank, width)).square().sum()


def gradients_under_the_layer(rank, size, width):
    """No step changes the weights, so that the gradients can be foreseen to the bit."""
    model = sennit.overlap(DistributedDataParallel(make_model(width)))
    seen = []
    for step in range(STEPS):
        model.zero_grad()
        loss_of(model, width, rank, step).backward()
        norm = nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
        seen.append((torch.cat([parameter.grad.flatten() for parameter in model.parameters()]), norm))
    return seen, sennit.report(model)


def own_gradient(width, rank, step):
    model = make_model(width)
    gradients = torch.autograd.grad(loss_of(model, width, rank, step), list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize(
    ("plan", "width"), [("whole", 200), ("equal", 200), ("split", 100), *([("unequal", 200)] if ranks.FULL else [])]
)
def test_the_layers_gradients_count_as_one_sum_under_every_plan(plan, width):
    results = ranks.run(gradients_under_the_layer, 2, width, backend="sennit", env=NARROW | {"SENNIT_PLAN": plan})
    for step in range(STEPS):
        terms = [own_gradient(width, rank, step) / 2 for rank in range(2)]
        expected = narrowed_sum(terms) if len(terms[0]) >= LEAST else sum(terms)
        for seen, _ in results:
            gradient, norm = seen[step]
            assert torch.equal(gradient, expected), f"step {step}"
            assert norm.item() == pytest.approx(expected.double().norm().item(), rel=2e-6)
    assert results[0][1]["plan"] == plan


def train_with_a_scaler(rank, size):
    """Rank 1's gradients overflow at two steps: one of the warm-up, and one after it."""
    model = sennit.overlap(DistributedDataParallel(make_model(200)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    scales = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, 200, rank, step) * (1e38 if rank == 1 and step in (1, 5) else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales, torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("backend", ["sennit", "sennit_in_order"])
def test_loss_scaling_skips_the_same_steps_on_all_ranks_and_verify_passes(backend):
    outcomes = ranks.succeed(train_with_a_scaler, 2, backend=backend, env=NARROW | {"SENNIT_VERIFY": STEPS})
    for outcome in outcomes:
        scales, weights = outcome.value
        assert scales == [1024, 512, 512, 512, 512, 256, 256]
        assert weights.isfinite().all() and torch.equal(weights, outcomes[0].value[1])
    assert "equal plain DDP's, within the error bound of SENNIT_WIRE" in outcomes[0].stderr


def verify_a_spoiled_sum(rank, size):
    model = sennit.overlap(DistributedDataParallel(make_model(200)))
    real = HeldChannel.reduce_scatter
    HeldChannel.reduce_scatter = lambda self, block, priority: real(self, block.mul_(1.05), priority)
    with pytest.raises(RuntimeError, match="differs from plain DDP's"):
        loss_of(model, 200, rank, 0).backward()
    return True


def test_verify_still_sees_an_error_beyond_the_bound():
    assert ranks.run(verify_a_spoiled_sum, 2, backend="sennit", env=NARROW | {"SENNIT_VERIFY": 1}) == [True, True]


def start_unlike(rank, size, backend):
    os.environ["SENNIT_WIRE"] = "bf16" if rank == 1 else "exact"
    dist.init_process_group(backend)
    sennit.overlap(DistributedDataParallel(make_model(4)))


@pytest.mark.parametrize(("backend", "complaints"), [("sennit", 2), ("gloo", 1)])
def test_ranks_that_differ_are_refused_by_the_backend_or_else_by_the_layer(backend, complaints):
    errors = [outcome.error for outcome in ranks.launch(start_unlike, 2, backend)]
    assert sum("SENNIT_WIRE is " in error and "set it alike" in error for error in errors) == complaints, errors


def probed_types(rank, size, parameters):
    channel = open_channel(dist.group.WORLD, torch.device("cpu"))
    channel.wire = Wire.of("bf16", parameters)
    types, real = set(), channel.reduce_scatter
    channel.reduce_scatter = lambda block, priority: types.add(block.dtype) or real(block, priority)
    link_probe.probe(channel, 0)
    return types


@pytest.mark.parametrize(("dtype", "probed"), [(torch.float32, torch.float32), (torch.bfloat16, torch.int32)])
def test_the_link_is_probed_with_what_travels_as_the_gradients_do(dtype, probed):
    parameters = [torch.empty(2 * LEAST, dtype=dtype, device="meta")]
    assert ranks.run(probed_types, 2, parameters, backend="sennit", env=NARROW) == [{probed}] * 2


def loss_curve(rank, size, steps, overlapped):
    example = runpy.run_path(EXAMPLE)
    model = DistributedDataParallel(example["make_model"](0))
    return [loss for _, loss in example["train"](sennit.overlap(model) if overlapped else model, steps, 0)]


@pytest.mark.parametrize("overlapped", [True, False] if ranks.FULL else [True])
def test_the_loss_on_real_text_follows_the_exact_one(overlapped):
    size, steps = (4, 1000) if ranks.FULL else (2, 150)
    exact, narrow = (
        ranks.run(loss_curve, size, steps, overlapped, backend="sennit", env={"SENNIT_WIRE": wire}, deadline=400)
        for wire in ("exact", "bf16")
    )
    assert narrow == [narrow[0]] * size
    assert exact[0][-1] < 0.55 * exact[0][0]
    assert narrow[0] != exact[0]
    assert narrow[0] == pytest.approx(exact[0], rel=0.005)
