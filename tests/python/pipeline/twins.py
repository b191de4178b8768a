"""A pipeline beside the same model in one process, which every rank trains for itself."""

import copy
import itertools
import random

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.functional import mse_loss

import sennit

WIDTH = 6
MODES = ("keep", "recompute", "swap")
STEPS = 12 if ranks.FULL else 4


def adamw(parameters):
    return torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.1)


def block():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())


def plain(layers=8):
    return nn.Sequential(*(block() for _ in range(layers)))


def batch(rows=8, *middle):
    return torch.randn(rows, *middle, WIDTH), torch.randn(rows, *middle, WIDTH)


def mesh_of(stages):
    return init_device_mesh("cpu", (dist.get_world_size() // stages, stages), mesh_dim_names=("dp", "pp"))


def pipeline(layers, loss_fn=mse_loss, optimizer=adamw, microbatches=4, **options):
    return sennit.pipeline.Pipeline(layers, loss_fn=loss_fn, optimizer=optimizer, microbatches=microbatches, **options)


def random_plan(dice, pipe):
    count = pipe.plan.stages[-1].layers.stop
    cuts = [0, *sorted(dice.sample(range(1, count), len(pipe.plan.stages) - 1)), count]
    return [[dice.choice(MODES) for _ in range(begin, end)] for begin, end in itertools.pairwise(cuts)]


def uniform_plan(pipe, mode):
    return [[mode] * len(stage.layers) for stage in pipe.plan.stages]


def everywhere(value):
    """Rank 0's."""
    holder = [value]
    dist.broadcast_object_list(holder, weights_only=False)
    return holder[0]


def assert_same(found, expected, tolerance=1e-12):
    assert list(found) == list(expected), (list(found), list(expected))
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=tolerance, check_device=False)


class Twins:
    def __init__(self, model, builders=None, loss_fn=mse_loss, optimizer=adamw, microbatches=4, **options):
        """With `builders`, the model only gives the twin its form."""
        self.model, self.twin = model, copy.deepcopy(model)
        self.pipe = pipeline(builders or model, loss_fn, optimizer, microbatches, **options)
        if builders:
            self.twin.load_state_dict(everywhere(self.pipe.state_dict(full=True)))
        self.optimizer = optimizer(list(self.twin.parameters()))
        self._loss_fn, self._most = loss_fn, options.get("max_grad_norm")
        self._dice = random.Random(dist.get_world_size())

    def shuffle(self):
        self.pipe.pin(random_plan(self._dice, self.pipe))

    def step(self, inputs, targets, parts=1, own=slice(None)):
        """The twin takes the batch in `parts`. The pipeline gets the rows `own`, if it has replicas."""
        loss = self.pipe.step(*((inputs, targets) if own == slice(None) else (inputs[own], targets[own])))
        self.optimizer.zero_grad()
        pieces = (
            [(inputs, targets)]
            if parts == 1
            else zip(inputs.tensor_split(parts), targets.tensor_split(parts), strict=True)
        )
        expected = 0
        for piece, wanted in pieces:
            share = self._loss_fn(self.twin(copy.deepcopy(piece)), wanted) * (len(wanted) / len(targets))
            if share.requires_grad:
                share.backward()
            expected += share.item()
        if self._most is not None:
            assert nn.utils.clip_grad_norm_(self.twin.parameters(), self._most) > self._most, "nothing was clipped"
        self.optimizer.step()
        assert abs(loss - expected) < 1e-12, (loss, expected)

    def train(self, make_batch=batch, **how):
        for _ in range(STEPS):
            self.shuffle()
            self.step(*make_batch(), **how)
        self.check()

    def check(self):
        expected = self.twin.state_dict()
        own = self.pipe.state_dict()
        assert_same(own, {name: expected[name] for name in own})
        assert_same(self.pipe.state_dict(full=True), expected if dist.get_rank() == 0 else {})
