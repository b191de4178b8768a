"""Defers a step of the script's own optimizer, parameter by parameter.

A hook hands `step()` a twin of the optimizer that lists only the parameters to update at once. The others are stepped
later by the same code, on the same state, with the settings of that call.
"""

import functools
import inspect
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim import optimizer as torch_optimizer
from torch.utils.hooks import RemovableHandle

from sennit._overlap import aliases, guards, ledger, ties
from sennit._overlap.journal import Journal
from sennit._overlap.slot import Slot

# Each updates a parameter from its own gradient and state alone.
ELEMENTWISE = "ASGD Adadelta Adagrad Adam AdamW Adamax NAdam RAdam RMSprop Rprop SGD"
WITH_MATRIX_PRODUCTS = "Adafactor Muon"
# GradScaler sets these on a fused optimizer for the length of one step.
SCALER_ATTRIBUTES = ("grad_scale", "found_inf")


@functools.cache
def _classes(names: str) -> set[type]:
    return {getattr(torch.optim, name) for name in names.split() if hasattr(torch.optim, name)}


def _is_per_parameter(optimizer: Optimizer) -> bool:
    """And its `step` has not been patched."""
    if type(optimizer) not in _classes(f"{ELEMENTWISE} {WITH_MATRIX_PRODUCTS}"):
        return False
    step: Any = type(optimizer).step
    while step is not None:
        if not getattr(step, "__globals__", {}).get("__name__", "").startswith("torch."):
            return False
        step = getattr(step, "__wrapped__", None)
    return True


def _has_other_hooks(optimizer: Optimizer) -> bool:
    everywhere = len(torch_optimizer._global_optimizer_pre_hooks) + len(torch_optimizer._global_optimizer_post_hooks)
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or everywhere > len(_hooks))


def snapshot(value: Any) -> Any:
    """A copy of a setting that later changes, even in place, do not reach."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value


class DeferredStep:
    def __init__(self, optimizer: Optimizer) -> None:
        self.kind = type(optimizer)
        self.attributes = vars(optimizer) | {
            name: snapshot(getattr(optimizer, name)) for name in SCALER_ATTRIBUTES if hasattr(optimizer, name)
        }
        self.settings = [
            {name: snapshot(value) for name, value in group.items() if name not in ("params", "param_names")}
            for group in optimizer.param_groups
        ]
        self.group_of: dict[Slot, int] = {}

    def run(self, parameters: dict[int, list[torch.Tensor]], state: dict[torch.Tensor, Any]) -> None:
        """Steps these parameters, which are listed by group, without running any hook."""
        twin = object.__new__(self.kind)
        groups = [self.settings[group] | {"params": members} for group, members in parameters.items()]
        vars(twin).update(self.attributes, param_groups=groups, state=state)
        inspect.unwrap(self.kind.step)(twin)

    def apply(self, slots: list[Slot]) -> None:
        """Steps aliases of the parameters, since another thread may be clearing their own `.grad`."""
        real_state = self.attributes["state"]
        state: dict[torch.Tensor, Any] = defaultdict(dict)
        groups: dict[int, list[torch.Tensor]] = defaultdict(list)
        doubles = [slot.parameter.detach() for slot in slots]
        for slot, double in zip(slots, doubles, strict=True):
            double.grad = slot.average
            groups[self.group_of.pop(slot)].append(double)
            if slot.parameter in real_state:
                state[double] = real_state[slot.parameter]
        self.run(groups, state)
        for slot, double in zip(slots, doubles, strict=True):
            if double in state:
                real_state[slot.parameter] = state[double]


class Observer(Protocol):
    journal: Journal

    def on_step(self, optimizer: Optimizer, seconds: float, stepped: list[torch.Tensor]) -> None:
        """After the real `step()`, with the parameters that it updated itself."""

    def before_step(self) -> None: ...
    def on_deferral(self, step: DeferredStep) -> None: ...


observers: "weakref.WeakSet[Observer]" = weakref.WeakSet()
# Models with after_update callbacks, whether or not the layer still runs them.
listeners: "weakref.WeakSet[Journal]" = weakref.WeakSet()
_deferred_steps: "weakref.WeakSet[DeferredStep]" = weakref.WeakSet()
_hooks: list[RemovableHandle] = []
# Those of each optimizer's last step that did not raise.
_proven_modes: "weakref.WeakKeyDictionary[Optimizer, list[object]]" = weakref.WeakKeyDictionary()
# Between the two hooks: when the real work began, and what it leaves for later.
_in_step: "weakref.WeakKeyDictionary[Optimizer, tuple[float, DeferredStep | None]]" = weakref.WeakKeyDictionary()


def _settle_steps_on(state: object) -> None:
    if _deferred_steps and not guards.is_apart():
        for step in list(_deferred_steps):
            if step.attributes["state"] is state:
                ledger.settle([slot for slot in step.group_of if slot.update is step])


def _get_state(optimizer: Optimizer) -> Any:
    if "state" not in vars(optimizer):
        raise AttributeError("state")  # a wrapper's __getattr__ may find it
    _settle_steps_on(vars(optimizer)["state"])
    return vars(optimizer)["state"]


def _set_state(optimizer: Optimizer, state: Any) -> None:
    vars(optimizer)["state"] = state


def why_never(optimizer: Optimizer) -> str | None:
    if not _is_per_parameter(optimizer):
        return f"its optimizer, {type(optimizer).__qualname__}, is not known to treat each parameter by itself"
    if _has_other_hooks(optimizer):
        return "its optimizer has step hooks"
    return None


def _why_not_now(optimizer: Optimizer) -> str | None:
    if cause := why_never(optimizer):
        return cause
    if optimizer.defaults.get("differentiable"):
        return "its optimizer is differentiable"
    if torch._C._len_torch_dispatch_stack():
        return "its optimizer steps under a dispatch mode"
    if type(optimizer) in _classes(WITH_MATRIX_PRODUCTS) and torch._C._is_any_autocast_enabled():
        return "its optimizer steps under autocast"
    if aliases.is_held_elsewhere(vars(optimizer), "state"):
        return "the script holds its optimizer's state"
    return None


def _why_not_for(slot: Slot, state: dict[Any, Any]) -> str | None:
    parameter = slot.parameter
    if slot.hazard:
        return slot.hazard
    if guards.address_taken.get(id(parameter)):
        return "its address was taken, as by a fused extension"
    if aliases.parameter_has_alias(parameter):
        return "its storage has an alias, such as a kept .data, view or state_dict()"
    if parameter in state and (
        aliases.is_held_elsewhere(state, parameter)
        or any(aliases.is_held_elsewhere(state[parameter], key) for key in _tensor_keys(state[parameter]))
    ):
        return "the script holds its optimizer's state"
    return None


def _tensor_keys(entries: dict[Any, Any]) -> list[Any]:
    return [key for key, value in entries.items() if isinstance(value, torch.Tensor)]


def _modes(optimizer: Optimizer) -> list[object]:
    """The settings, less the values of numbers."""
    return [
        value if value is None or isinstance(value, bool | str) else isinstance(value, torch.Tensor)
        for group in optimizer.param_groups
        for value in group.values()
    ]


def _choose_what_to_defer(optimizer: Optimizer) -> DeferredStep | None:
    _settle_steps_on(vars(optimizer).get("state"))
    pending: list[tuple[int, Slot]] = []
    now = []
    for number, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            if slot := ledger.slot_of_gradient(parameter.grad):
                if slot.parameter is parameter and slot.update is None and not slot.zeroed:
                    pending.append((number, slot))
                else:
                    now.append(slot)
    # A step that may raise is left to raise now.
    if not pending or _proven_modes.get(optimizer) != _modes(optimizer):
        ledger.settle_as_they_arrive(now + [slot for _, slot in pending])
        return None
    common_cause = _why_not_now(optimizer)
    if len({slot for _, slot in pending}) < len(pending):
        common_cause = "its optimizer lists a parameter twice"
    step = DeferredStep(optimizer)
    for number, slot in pending:
        if cause := common_cause or _why_not_for(slot, step.attributes["state"]):
            slot.journal.note_undeferred(slot.name, cause)
            now.append(slot)
        else:
            step.group_of[slot] = number
    ledger.settle_as_they_arrive(now)
    return step


def _begin(optimizer: Optimizer, twin: Optimizer | None) -> None:
    _in_step.pop(optimizer, None)  # left by a step that raised
    with guards.LOCK, torch._C.DisableTorchFunctionSubclass():
        for observer in list(observers):
            observer.before_step()
        step = _choose_what_to_defer(optimizer)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                ties.untie(parameter.grad)
    if twin is not None:
        vars(twin).update(vars(optimizer), param_groups=_groups_for_now(optimizer, step))
    _in_step[optimizer] = time.monotonic(), step


def _groups_for_now(optimizer: Optimizer, step: DeferredStep | None) -> list[dict[str, Any]]:
    if step is None or not step.group_of:
        return optimizer.param_groups
    later = {id(slot.parameter) for slot in step.group_of}
    return [group | {"params": [p for p in group["params"] if id(p) not in later]} for group in optimizer.param_groups]


@guards.never_compiled
def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if why_never(optimizer):
        _begin(optimizer, None)
        return None
    twin = object.__new__(type(optimizer))
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        _begin(optimizer, twin)
        return (twin, *args[1:]), kwargs

    # These optimizers call it once, before they look at their state.
    vars(twin).update(vars(optimizer), state=None)

    def closure_then_begin(closure: Callable[[], Any] = closure) -> Any:
        loss = closure()
        _begin(optimizer, twin)
        return loss

    if len(args) > 1:
        return (twin, closure_then_begin, *args[2:]), kwargs
    return (twin,), kwargs | {"closure": closure_then_begin}


def _defer(step: DeferredStep) -> None:
    # Something may have flushed in the middle of the step.
    if flushed := [slot for slot in step.group_of if slot.delivery is None]:
        guards.run_apart(lambda: step.apply(flushed))
    _deferred_steps.add(step)
    for observer in list(observers):
        observer.on_deferral(step)
    for slot in step.group_of:
        ledger.owe_update(slot, step)


@guards.never_compiled
def _after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if optimizer not in _in_step:  # a subclass's step has called its parent's
        return
    start, step = _in_step.pop(optimizer)
    seconds = time.monotonic() - start
    _proven_modes[optimizer] = _modes(optimizer)
    with guards.LOCK, torch._C.DisableTorchFunctionSubclass():
        if step is not None and step.group_of:
            _defer(step)
        stepped = [p for group in _groups_for_now(optimizer, step) for p in group["params"] if p.grad is not None]
    for journal in list(listeners):
        if own := [parameter for parameter in stepped if id(parameter) in journal.parameter_ids]:
            ledger.announce(journal, own)
    for observer in list(observers):
        observer.on_step(optimizer, seconds, stepped)


def install() -> None:
    if not _hooks:
        _hooks.append(torch_optimizer.register_optimizer_step_pre_hook(_before_step))
        _hooks.append(torch_optimizer.register_optimizer_step_post_hook(_after_step))


def guard_state() -> None:
    """Reading `optimizer.state`, as `state_dict()` and pickling do, then applies that optimizer's pending updates."""
    Optimizer.state = property(_get_state, _set_state)  # type: ignore[assignment]


def unguard_state() -> None:
    if "state" in vars(Optimizer):
        del Optimizer.state  # type: ignore[misc]


def uninstall_if_idle() -> None:
    while _hooks and not listeners and not _in_step:
        _hooks.pop().remove()
