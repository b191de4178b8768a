"""Pipeline parallelism that balances itself while it trains. docs/pipeline.md is the guide."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from sennit._pipeline import checkpoint, stage, start, weights
from sennit._pipeline.dice import Dice
from sennit._pipeline.errors import FailedError, RefusedError
from sennit._pipeline.job import LossFunction
from sennit._pipeline.optimizing import MakeOptimizer
from sennit._pipeline.plan import MODES, Plan, plan_of
from sennit._pipeline.planner import UNLIMITED
from sennit._pipeline.source import Layers, Source
from sennit._pipeline.team import Team, backends_of, groups_of
from sennit._pipeline.trainer import Call, Options, Trainer

__all__ = ["Pipeline", "Plan"]


class Pipeline:
    """Trains `layers` with one stage on each rank. Make it on every rank.

    layers: an nn.Sequential, which the pipeline takes over, or a list of functions that each build a layer.
    loss_fn: gives a microbatch's mean loss from the last layer's output and the targets.
    optimizer: makes the optimizer from a list of parameters.
    memory_limit: the bytes that this rank may use for weights, gradients, optimizer state and saved activations.
    max_grad_norm: clips the whole model's gradient, as clip_grad_norm_ does.
    swap_bandwidth: the most bytes per second to swap; 0 forbids swapping.
    mesh: its dimension "pp" has the stages, and another may have replicas. By default all ranks are stages.
    device: by default the mesh's or the model's, or the current GPU if the group has only NCCL, or else the CPU.

    Every rank must call each method that does not say otherwise. An error on one is raised on all: as ValueError if
    the pipeline refuses something, or else as RuntimeError.
    """

    def __init__(
        self,
        layers: Layers,
        loss_fn: LossFunction,
        optimizer: MakeOptimizer,
        microbatches: int = 8,
        memory_limit: float | None = None,
        *,
        max_grad_norm: float | None = None,
        swap_bandwidth: float | None = None,
        mesh: DeviceMesh | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        stage.check_pytorch()
        group, replicas = groups_of(mesh)
        team = self._team = Team(group, replicas, _choose_device(device, mesh, layers, group))
        self._loss_fn = loss_fn
        self._dice = Dice(team.device)
        self._was_interrupted = False
        sources: list[Source] = []

        def check() -> tuple[dict[str, object], int, int]:
            team.check_backend()
            _check_functions(loss_fn, optimizer)
            _check_numbers(microbatches, memory_limit, max_grad_norm, swap_bandwidth)
            sources.append(Source(layers, self._dice))
            if (count := len(sources[0].names)) < team.stages:
                raise RefusedError(
                    f"{count} layers cannot fill {team.stages} stages; use fewer ranks, or a mesh with replicas"
                )
            common = {"the layers' names": sources[0].names, "whether layers are modules": sources[0].is_whole}
            common |= {"microbatches": microbatches, "max_grad_norm": max_grad_norm, "the device": team.device.type}
            return common, UNLIMITED if memory_limit is None else int(min(memory_limit, UNLIMITED)), self._dice.seed

        with self._call():
            rows = team.agree("Pipeline()", check)
            _require_alike([common for row in rows for common, _, _ in row])
            limits = [min(limit for _, limit, _ in same) for same in zip(*rows, strict=True)]
            self._dice.seed = rows[0][0][2]
            self._holdings, plan = start.start(sources[0], team, limits, optimizer)
            options = Options(
                microbatches, max_grad_norm, limits, math.inf if swap_bandwidth is None else swap_bandwidth
            )
            self._trainer = Trainer(team, self._holdings, plan, self._dice, options)

    @property
    def plan(self) -> Plan:
        """The same on all ranks. Print it to see each stage's layers and their modes."""
        return self._trainer.plan

    @property
    def layers(self) -> dict[int, nn.Module]:
        """This rank's layers by their index, until the next step or `pin`."""
        return dict(self._holdings.layers)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """It stays the same object, with the same groups on all ranks, so a learning-rate scheduler can take it."""
        return self._holdings.optimizer

    @property
    def peak_memory(self) -> int:
        """The most bytes that this rank held in the last step, of those that `memory_limit` counts."""
        return self._trainer.peak_memory

    def step(self, inputs: Any, targets: Any = None) -> float:
        """Trains on a batch, and returns its mean loss. Only the first stage reads `inputs`, and the last `targets`."""
        call = Call("step", inputs, targets, self._loss_fn, True, self._autocast())
        with self._call():
            return self._trainer.step(call)

    def evaluate(self, inputs: Any, targets: Any = None, metric: LossFunction | None = None) -> float:
        """The mean of `metric`, by default the loss, in eval mode and without gradients."""
        call = Call("evaluate", inputs, targets, self._loss_fn if metric is None else metric, False, self._autocast())
        with self._call():
            return self._trainer.evaluate(call)

    def pin(self, modes: Sequence[Sequence[str]] | None) -> None:
        """Moves to a plan and stays there, or with None balances again. `modes` has each stage's, by layer."""
        with self._call():
            plans = self._team.agree("pin", lambda: None if modes is None else self._plan_from(modes))
            if any(plan != plans[0][0] for row in plans for plan in row):
                raise RefusedError("the ranks would pin different plans; give all the same")
            self._trainer.pin(plans[0][0])

    def state_dict(self, full: bool = False) -> dict[str, Any]:
        """This rank's layers, which needs no other rank. With `full`, a copy of all on rank 0 and nothing elsewhere."""
        if not full:
            return weights.local(self._holdings)
        with self._call():
            return weights.gathered(self._team, self._holdings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Each rank takes its own layers from `state`, which may hold the others too."""
        with self._call():
            self._team.agree("load_state_dict", lambda: weights.require_fit(self._holdings, state, "the state"))
            self._team.agree("load_state_dict", lambda: weights.assign(self._holdings, state))

    def save(self, folder: checkpoint.Path, extra: Any = None) -> None:
        """Writes weights, optimizer state, the state of dropout, and rank 0's `extra`. All ranks must see `folder`."""
        with self._call():
            progress = checkpoint.Progress(self._trainer.steps, self._dice.seed, extra)
            checkpoint.save(self._team, self._holdings, folder, progress)

    def load(self, folder: checkpoint.Path) -> Any:
        """Restores what `save` wrote, under any plan and number of ranks. Returns its `extra`."""
        with self._call():
            progress = checkpoint.load(self._team, self._holdings, folder)
        self._trainer.steps, self._dice.seed = progress.steps, progress.seed
        return progress.extra

    def _autocast(self) -> torch.dtype | None:
        kind = self._team.device.type
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def _plan_from(self, modes: Sequence[Sequence[str]]) -> Plan:
        stages, layers = self._team.stages, len(self._holdings.catalog.names)
        known = all(own and all(mode in MODES for mode in own) for own in modes)
        if not known or len(modes) != stages or sum(map(len, modes)) != layers:
            raise RefusedError(
                f"cannot pin {modes}; give {stages} lists that are not empty, with one of {MODES} for each of the "
                f"{layers} layers"
            )
        return plan_of(modes)

    @contextlib.contextmanager
    def _call(self) -> Iterator[None]:
        """Sets the caller's modes aside. Any error but the agreed ones may leave messages under way."""
        if self._was_interrupted:
            raise RuntimeError("the pipeline was interrupted or has lost a rank; restart the job from a checkpoint")
        device = self._team.device
        current = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
        try:
            with current, torch.inference_mode(False), torch.autocast(device.type, enabled=False):
                yield
        except BaseException as error:
            self._was_interrupted = not isinstance(error, FailedError | RefusedError)
            raise


def _choose_device(
    given: torch.device | str | int | None, mesh: DeviceMesh | None, layers: Layers, group: dist.ProcessGroup
) -> torch.device:
    if given is None:
        parameters = layers.parameters() if isinstance(layers, nn.Module) else iter(())
        needs_gpu = mesh.device_type == "cuda" if mesh else "cpu" not in backends_of(group)
        given = next((each.device for each in parameters if each.is_cuda), "cuda" if needs_gpu else "cpu")
    device = torch.device(given)
    if device.type not in ("cpu", "cuda"):
        raise RefusedError(f"a pipeline runs on the CPU or a CUDA GPU, and not on {device}")
    if device.type == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _check_functions(loss_fn: object, optimizer: object) -> None:
    if not callable(loss_fn):
        raise RefusedError(f"loss_fn is a {type(loss_fn).__name__}; pass a function of the output and the targets")
    if isinstance(loss_fn, nn.Module) and any(parameter.requires_grad for parameter in loss_fn.parameters()):
        raise RefusedError("loss_fn has parameters, which would not be trained; move them into the last layer")
    if not callable(optimizer):
        raise RefusedError(
            "optimizer must make the optimizer, as in optimizer=lambda params: torch.optim.AdamW(params)"
        )


def _check_numbers(microbatches: object, memory_limit: object, max_grad_norm: object, swap_bandwidth: object) -> None:
    if not isinstance(microbatches, numbers.Integral) or int(microbatches) < 1:
        raise RefusedError(f"microbatches is {microbatches!r}; use a whole number from 1")
    optional = {"memory_limit": memory_limit, "max_grad_norm": max_grad_norm, "swap_bandwidth": swap_bandwidth}
    for name, value in optional.items():
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise RefusedError(f"{name} is {value!r}; use None, or a number that is not negative")


def _require_alike(settings: Sequence[Mapping[str, object]]) -> None:
    for name, value in settings[0].items():
        if others := [each[name] for each in settings if each[name] != value]:
            raise RefusedError(f"the ranks differ in {name}: {value} and {others[0]}; give all the same")
