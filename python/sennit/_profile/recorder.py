"""Follows a script's first training steps, writes the profile after each, and then takes its hooks out."""

import functools
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules import module as every_module
from torch.nn.parallel.distributed import _find_tensors
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from sennit import _settings
from sennit._overlap.clock import Moment, clock_of
from sennit._overlap.graph import earliest_consumers
from sennit._profile import document, link
from sennit._profile.model import Model, UnfitError
from sennit._profile.step import Step, Times

# Besides the first, which also allocates and tunes.
MOST_STEPS = 8
MOST_MARKS = 100_000

_next_node = torch._C._autograd._get_sequence_nr


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._model = Model()
        self._hooks: list[RemovableHandle] = []
        self._optimizer_hooks: list[RemovableHandle] = []
        self._is_over = False
        self._has_optimizer = False
        self._root: Module | None = None  # the outermost module that is running
        self._thread = 0  # which runs it
        self._step: Step | None = None
        self._update_start: Moment | None = None
        self._backward_task = -1
        self._first_nodes: dict[int, int] = {}
        self._first_optimizers: set[int] = set()
        self._recorded: list[Times] = []

    def start(self) -> None:
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
        enter = self._harmless(self._enter)

        def enter_or_stop(module: Module, _arguments: object) -> None:
            enter(module)
            # Only this kind of hook may remove hooks: PyTorch loops over a copy of them.
            if not torch.compiler.is_compiling() and self._is_over:
                self._stop()

        self._hooks += [
            every_module.register_module_forward_pre_hook(enter_or_stop),
            every_module.register_module_forward_hook(self._harmless(self._leave), always_call=True),
        ]
        self._before(Optimizer, "__init__", self._on_new_optimizer)
        self._before(torch.nn.utils.clip_grad, "_get_total_norm", self._on_norms)
        self._before(torch.nn.utils, "get_total_norm", self._on_norms)
        self._before(torch.amp.GradScaler, "_unscale_grads_", self._on_norms)

    def _harmless(self, method: Callable[..., None]) -> Callable[..., None]:
        """The job goes on whatever happens to its profile."""

        def hook(*arguments: object) -> None:
            if torch.compiler.is_compiling() or self._is_over:
                return
            try:
                method(*arguments)
            except Exception as error:
                self._is_over = True
                cause = str(error) if isinstance(error, UnfitError | OSError) else repr(error)
                _settings.log("warn", f"recording the profile {self._path} has stopped: {cause}")

        return hook

    def _before(self, owner: object, name: str, method: Callable[[], None]) -> None:
        if (original := getattr(owner, name, None)) is None:
            return
        hook = self._harmless(method)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **named: Any) -> Any:
            hook()
            return original(*arguments, **named)

        setattr(owner, name, wrapper)

    def _stop(self) -> None:
        _remove(self._hooks)
        _remove(self._optimizer_hooks)
        self._model, self._root, self._step = Model(), None, None

    def _now(self) -> Moment:
        return clock_of(self._model.device)()

    def _enter(self, module: Module) -> None:
        if torch._C._current_graph_task_id() != -1:  # a checkpoint is being recomputed
            return
        if self._root is None:
            if not torch.is_grad_enabled() or not self._model.admits(module):
                return
            if not link.is_first_rank():
                self._is_over = True
                return
            self._root, self._thread = module, threading.get_ident()
            step = self._step
            if step and step.backward_return is not None and (step.updates or not self._has_optimizer):
                self._end_step(step)
            if self._step is None and not self._is_over:
                self._begin_step()
        self._mark()

    def _leave(self, module: Module, _arguments: object, output: object) -> None:
        if self._root is None or self._step is None:
            return
        self._mark()
        if module is not self._root:
            return
        self._root = None
        # Only now, since a lazy module makes its parameters in its first forward.
        if new := self._model.add(module):
            on_gradient = self._harmless(self._on_gradient)
            for parameter in new:
                self._hooks.append(parameter.register_post_accumulate_grad_hook(on_gradient))  # type: ignore[no-untyped-call]
            nodes = earliest_consumers(_find_tensors(output))  # type: ignore[no-untyped-call]
            self._first_nodes |= {key: nodes[key] - self._step.first_node for key in map(id, new) if key in nodes}
        self._step.forward_end = self._now()

    def _mark(self) -> None:
        step = self._step
        if step and not step.ready and len(step.marks) < MOST_MARKS and threading.get_ident() == self._thread:
            step.marks.append((_next_node() - step.first_node, self._now()))

    def _on_gradient(self, parameter: torch.Tensor) -> None:
        if (step := self._step) is None:
            return
        if step.forward_end is not None:
            step.backward_start, step.forward_end, step.ready = step.forward_end, None, {}
            step.sums += bool(self._model.ddp is not None and self._model.ddp.require_forward_param_sync)
        step.ready[id(parameter)] = self._now()
        if (task := torch._C._current_graph_task_id()) != self._backward_task:
            self._backward_task = task
            # Queued twice, to come after the callback in which DDP waits for the other ranks.
            queue = torch.autograd.Variable._execution_engine.queue_callback
            queue(lambda: queue(self._harmless(self._on_backward_return)))

    def _on_backward_return(self) -> None:
        if self._step:
            self._step.backward_return = self._now()

    def _on_new_optimizer(self) -> None:
        self._has_optimizer = True

    def _on_norms(self) -> None:
        if self._step:
            self._step.needs_norms = True

    def _before_update(self, *_: object) -> None:
        self._update_start = self._now()

    def _after_update(self, optimizer: Optimizer, *_: object) -> None:
        # There is no start if a subclass's step() has called its parent's, or the first forward was in a closure.
        start, self._update_start = self._update_start, None
        if self._step and self._step.ready:
            end = self._now()
            self._step.optimizers.append(optimizer)
            self._step.updates.append((end if start is None else start, end))

    def _begin_step(self) -> None:
        self._optimizer_hooks += [
            register_optimizer_step_pre_hook(self._harmless(self._before_update)),
            register_optimizer_step_post_hook(self._harmless(self._after_update)),
        ]
        self._step = Step(self._now(), _next_node())

    def _end_step(self, step: Step) -> None:
        """Its own work falls between two steps, and so counts in neither."""
        end = self._now()
        self._step = None
        _remove(self._optimizer_hooks)  # or they would pass for the script's, which keep an update from being deferred
        self._first_optimizers = self._first_optimizers or set(map(id, step.optimizers))
        if self._first_optimizers != set(map(id, step.optimizers)):
            if len(self._recorded) > 1:
                self._path.unlink(missing_ok=True)  # it has only the first optimizer's steps
            raise UnfitError("the script's optimizers take turns, as in a GAN, and a profile has one kind of step")
        left = self._model.steps_before_overlap()
        if left < 0 or (left == 0 and not self._recorded):
            raise UnfitError(
                "the overlap layer took over before the second step had ended; use no_sync() or --no-overlap"
            )
        if step.sums > 1 and len(self._recorded) == 1:
            _settings.log(
                "warn",
                f"the script sums its gradients {step.sums} times in a step, but predictions assume once; "
                "put the earlier passes under no_sync()",
            )
        self._recorded.append(step.times(end, self._first_nodes))
        if steady := self._recorded[1:]:
            document.write(self._path, document.describe(self._model, steady, step))
            self._is_over = left == 0 or len(steady) == MOST_STEPS


def _remove(hooks: list[RemovableHandle]) -> None:
    while hooks:
        hooks.pop().remove()
