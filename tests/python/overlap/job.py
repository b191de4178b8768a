"""An ordinary training script, and the register of habits that vary it.

A case is a list of habits joined by "+", such as "tied_embedding+clip_norm:late". It runs once under plain DDP and
once under the overlap layer, and all that it passed to `Job.see` must be the same. Looking at a parameter applies
its update, so the script itself looks at nothing but its losses until the end.
"""

import contextlib
import enum
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit

WORDS, WIDTH, HIDDEN = 47, 29, 43  # primes, so that no rank count divides a tensor
STEPS = 10
WARM_UP = 3
LATE_STEPS = (5, 6, 8)

# When an event happens, by step and rank.
TIMES = {
    "always": lambda step, rank: True,
    "late": lambda step, rank: step in LATE_STEPS,
    "rank0": lambda step, rank: rank == 0,
    "rank0_late": lambda step, rank: rank == 0 and step in LATE_STEPS,
}


class Expect(enum.IntEnum):
    """What the layer must report, besides giving the same results. A mix of habits expects the weakest."""

    MOST = 0  # it deferred at least half of the updates after the warm-up
    SOME = 1  # it deferred updates
    ANY = 2  # the script leaves little or nothing to defer
    SAYS_WHY = 3  # it stepped back, at least in part, and gave a reason
    HANDS_BACK = 4  # it left everything to DDP, and gave a reason


@dataclass(frozen=True)
class Habit:
    install: Callable
    expect: Expect
    table: bool = False  # one of the ways in which a naive split of the all-reduce breaks scripts
    mixes: bool | str = False  # may join random mixes; of those that give the same string, only one
    tolerance: float = 0  # where three ranks sum in less than float64
    fresh: bool = False  # changes the process for good
    sizes: tuple = (2, 3)
    full_only: bool = False


HABITS = {}


def habit(expect=Expect.MOST, *, name=None, **traits):
    """Registers a function that is given the job before its model is wrapped."""

    def register(install):
        assert (name or install.__name__) not in HABITS
        HABITS[name or install.__name__] = Habit(install, expect, **traits)
        return install

    return register


def event(stage, expect=Expect.MOST, *, alone=False, **traits):
    """Registers something that a script does at a stage of each step, or begins to do only after the warm-up.

    With `alone`, it is also done by rank 0 alone. `expect` holds for doing it at every step.
    """

    def register(action):
        for time in TIMES if alone else ("always", "late"):

            def install(job, due=TIMES[time]):
                job.on(stage)(lambda: due(job.step, job.rank) and action(job))

            expected = Expect.SOME if time.endswith("late") else expect
            habit(expected, name=f"{action.__name__}:{time}", **traits)(install)
        return action

    return register


class Block(nn.Module):
    def __init__(self, hidden=HIDDEN):
        super().__init__()
        self.up = nn.Linear(WIDTH, hidden, dtype=torch.float64)
        self.down = nn.Linear(hidden, WIDTH, dtype=torch.float64)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        # Registered in another order than that of their use.
        self.head = nn.Linear(WIDTH, WORDS, dtype=torch.float64)
        self.embed = nn.Embedding(WORDS, WIDTH, dtype=torch.float64)
        self.norm = nn.LayerNorm(WIDTH, dtype=torch.float64)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, words):
        x = self.embed(words)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def snapshot(value):
    """A copy that shares nothing with the script, and pickles as plain data."""
    if isinstance(value, torch.Tensor):
        return value.detach().to_dense().clone()
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    return value


class Job:
    """One rank's script. Habits replace its attributes and methods, or add actions to its stages.

    The stages are: built, wrapped, ready; in each step before_forward, after_forward, unscale, after_backward,
    after_step and after_zero; and end.
    """

    def __init__(self, rank, size, overlapped, folder=None):
        self.rank, self.size, self.overlapped = rank, size, overlapped
        self.folder = folder  # shared by the ranks
        torch.manual_seed(100 + rank)  # so that the ranks agree only if DDP makes them
        self.model = Net()
        self.ddp_options = {}
        self.make_optimizer = lambda model: torch.optim.AdamW(model.parameters(), lr=0.01)
        self.steps, self.step = STEPS, -1
        self.micro_batches, self.no_sync = 1, False
        self.forward_context = self.loop_context = contextlib.nullcontext
        self.kept = {}  # whatever habits hold on to
        self.seen = []
        self.wrapped = []
        self._actions = defaultdict(list)

    def on(self, stage):
        return self._actions[stage].append

    def see(self, name, value):
        self.seen.append((f"{name} in step {self.step}", snapshot(value)))

    def wrap(self, module, **options):
        return self.adopt(DistributedDataParallel(module, **options))

    def adopt(self, ddp):
        if self.overlapped:
            assert sennit.overlap(ddp) is ddp
        self.wrapped.append(ddp)
        return ddp

    def batch(self, number=0):
        generator = torch.Generator().manual_seed(((self.step + 1) * 100 + number) * 10 + self.rank)
        return torch.randint(WORDS, (2, 4, 5), generator=generator).unbind()

    def loss(self, number=0, model=None):
        words, targets = self.batch(number)
        with self.forward_context():
            scores = (self.ddp if model is None else model)(words)
        return nn.functional.cross_entropy(scores.double().flatten(0, 1), targets.flatten())

    def backward(self, loss):
        loss.backward()

    def update(self):
        self.optimizer.step()

    def zero(self):
        self.optimizer.zero_grad()

    def find_gradients(self):
        for number in range(self.micro_batches):
            local = self.no_sync and number < self.micro_batches - 1
            with self.ddp.no_sync() if local else contextlib.nullcontext():
                loss = self.loss(number)
                self.see("loss", loss)
                self._reach("after_forward")
                self.backward(loss)
        return loss

    def take_step(self):
        self._reach("before_forward")
        self.find_gradients()
        self._reach("unscale")
        self._reach("after_backward")
        self.update()
        self._reach("after_step")
        self.zero()
        self._reach("after_zero")

    def train(self):
        self._reach("built")
        self.ddp = self.wrap(self.model, **self.ddp_options)
        self._reach("wrapped")
        self.optimizer = self.make_optimizer(self.model)
        self._reach("ready")
        with self.loop_context():
            for step in range(self.steps):
                self.step = step
                self.take_step()
        self._reach("end")
        self.see("weights", dict(self.model.named_parameters()))
        self.see("buffers", dict(self.model.named_buffers()))
        self.see("gradients", self.gradients())
        self.see("optimizer", self.optimizer_state())

    def optimizer_state(self):
        return self.optimizer.state_dict()

    def gradients(self):
        return {name: parameter.grad for name, parameter in self.model.named_parameters()}

    def reports(self):
        """For each wrapped model, the layer's report and the count of its trained parameters."""
        return [
            sennit.report(ddp) | {"trained": sum(p.requires_grad for p in ddp.parameters())} for ddp in self.wrapped
        ]

    def _reach(self, stage):
        for action in self._actions[stage]:
            action()
