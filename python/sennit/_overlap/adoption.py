"""Puts the layer in the place of a DistributedDataParallel's reducer, and DDP's own back when the script needs it.

Every cause of handing back is something that DDP needs all ranks to do alike, so they stay in step.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.nn import Parameter
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from sennit import _agreement, _settings
from sennit._overlap import guards, ledger, optimizers, process
from sennit._overlap.buffers import BufferRelay
from sennit._overlap.channel import open_channel
from sennit._overlap.journal import Journal
from sennit._overlap.reducer import Reducer
from sennit._overlap.trace import open_trace
from sennit._overlap.wire import Wire

TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The first thing that DDP asks of its reducer or logger when the script turns these on.
FEATURES = {
    "_set_comm_hook_name": "it has a communication hook",
    "_set_uneven_input_join": "it uses join()",
    "_set_static_graph": "it has static_graph=True",
}

JOURNAL = "_overlap_journal"


def why_unsuitable(model: Any) -> str | None:
    if not isinstance(getattr(model, "reducer", None), c10d.Reducer) or model._use_python_reducer:
        return "it does not use DDP's usual reducer"
    parameters, sparse = model._build_params_for_reducer()
    causes = {
        FEATURES["_set_comm_hook_name"]: model._comm_hooks or model._get_ddp_logging_data().get("comm_hook"),
        FEATURES["_set_uneven_input_join"]: model._join_config.enable,
        FEATURES["_set_static_graph"]: model.static_graph,
        "it has sparse gradients": any(sparse),
        "it has delay_all_reduce_named_params": model._delay_all_reduce_params,
        "it has skip_all_reduce_unused_params": getattr(model, "skip_all_reduce_unused_params", False),
        "it finalises backward by hand": getattr(model, "_require_manual_backward_finalization", False),
        "it spans several devices": model.is_multi_device_module,
        f"it is on a device of type {model.device.type}": model.device.type not in ("cpu", "cuda"),
        "not all of its parameters are plain tensors of real floating-point types": not all(
            p.dtype in TYPES and p.layout == torch.strided and type(p.data) is torch.Tensor for p in parameters
        ),
    }
    return next((cause for cause, applies in causes.items() if applies), None)


class StandIn:
    """What DDP, and the libraries that reach into it, see as its reducer and its logger."""

    def __init__(self, model: Any, journal: Journal, settings: _settings.Settings) -> None:
        self._model = weakref.ref(model)
        parameters, sparse = model._build_params_for_reducer()
        names = model._build_debug_param_to_name_mapping(parameters)
        self._arguments = parameters, sparse, names
        self._logging_data = model.logger._get_ddp_logging_data()
        self._outputs: list[weakref.ref[torch.Tensor]] = []
        channel = open_channel(model.process_group, model.device)
        channel.wire = Wire.of(settings.wire, parameters)
        channel.has_servers = settings.has_servers
        self._relay = BufferRelay(channel)
        name_of = {id(parameter): name for name, parameter in model.module.named_parameters()}
        self._reducer = Reducer(
            {name_of[id(parameter)]: parameter for parameter in parameters},
            channel,
            journal,
            settings,
            finds_unused=model.find_unused_parameters,
            shares_buffers=model.gradient_as_bucket_view,
        )
        if not channel.preemptive:
            self._reducer.after_control = functools.partial(_send_buffers, self._model, self._relay, journal)
        process.enrol(self._reducer)

    def __del__(self) -> None:
        """The collector may run anywhere. If not now, what is pending is settled at its next use."""
        lock: Any = guards.LOCK
        if "_reducer" in vars(self) and not sys.is_finalizing() and not lock._is_owned() and lock.acquire(False):
            try:
                self._reducer.retire()
            finally:
                lock.release()

    @guards.never_compiled
    def _rebuild_buckets(self) -> bool:
        """DDP calls this at the start of every forward with gradients, just before it broadcasts the buffers."""
        model: Any = self._model()
        self._reducer.require_finished_backward()
        if model._get_active_ddp_module() is model:  # Lightning's call, in the middle of a forward
            return False
        if model.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            self._reducer.reason_to_resign = "its training step is captured in a CUDA graph"
        if self._reducer.reason_to_resign:
            self._hand_back(self._reducer.reason_to_resign)
            return False
        if buffers := _buffers_to_broadcast(model):
            with torch.no_grad():
                model.require_forward_param_sync = not self._relay.deliver(buffers)
        self._reducer.begin_forward()
        if self._reducer.warm_up:
            vars(model)["_post_forward"] = self._see_outputs
        return False

    @guards.never_compiled
    def _see_outputs(self, output: Any) -> Any:
        model: Any = self._model()
        del vars(model)["_post_forward"]
        if self._reducer.warm_up:
            self._reducer.warm_up.end_forward(list(_find_tensors(output)))  # type: ignore[no-untyped-call]
        return model._post_forward(output)

    @guards.never_compiled
    def prepare_for_backward(self, outputs: list[torch.Tensor]) -> None:
        self._outputs = [weakref.ref(output) for output in outputs]
        self._reducer.expect_backward(outputs)

    @guards.never_compiled
    def _check_reducer_finalized(self) -> None:
        self._reducer.require_finished_backward()

    def _get_ddp_logging_data(self) -> Any:
        return self._logging_data

    @guards.never_compiled
    def _ignore(self, *_: object) -> None:
        pass

    prepare_for_forward = set_runtime_stats_and_log = set_error_and_log = _ignore
    _set_ddp_runtime_logging_sample_rate = _ignore

    def __getattr__(self, name: str) -> Any:
        """Whatever else the real two can do needs the real two."""
        owners = [kind for kind, real in (("reducer", c10d.Reducer), ("logger", c10d.Logger)) if hasattr(real, name)]
        if name.startswith("__") or not owners:
            raise AttributeError(name)
        self._hand_back(FEATURES.get(name, f"the script calls {name} on DDP's {owners[0]}"))
        return getattr(getattr(self._model(), owners[0]), name)

    def _hand_back(self, cause: str) -> None:
        model: Any = self._model()
        if model.reducer is not self:
            return
        self._reducer.retire()
        self._reducer.journal.leave_to_ddp(cause)
        # DDP's reducer takes only parameters that need gradients, and the script may have frozen some since.
        frozen = [parameter for parameter in self._arguments[0] if not parameter.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        model._ddp_init_helper(*self._arguments, False)
        for parameter in frozen:
            parameter.requires_grad_(False)
        if self._reducer.expects_gradients:
            model.reducer.prepare_for_forward()
            model.reducer.prepare_for_backward([output for held in self._outputs if (output := held()) is not None])


def _buffers_to_broadcast(model: Any) -> list[torch.Tensor]:
    if not model.will_sync_module_buffers() or hasattr(model, "buffer_hook"):
        return []
    model._assign_modules_buffers()
    return list(model.modules_buffers)


def _send_buffers(model: "weakref.ref[Any]", relay: BufferRelay, journal: Journal) -> None:
    if journal.plan is not None and (alive := model()) is not None:
        relay.send(_buffers_to_broadcast(alive))


def _unwrapped(model: object) -> DistributedDataParallel:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(
            f"sennit needs a DistributedDataParallel, not a {type(model).__qualname__}; wrap it in one first"
        )
    return model


def adopt(model: DistributedDataParallel, refusal: str | None = None) -> None:
    model = _unwrapped(model)
    known = vars(model).get(JOURNAL)
    if isinstance(known, Journal) and not (known.declined and refusal is None):
        return
    ledger.flush()  # lets go of models that the script has dropped
    settings = _settings.read()
    trace = open_trace(settings.trace, dist.get_rank()) if settings.trace else None
    journal = vars(model)[JOURNAL] = Journal(list(model.parameters()), trace)
    if model.process_group.size() == 1:
        journal.leave_to_ddp("with one rank there is nothing to overlap", "info")
    elif cause := refusal or why_unsuitable(model):
        journal.declined = refusal is not None
        journal.leave_to_ddp(cause)
    else:
        _agreement.require_alike(model.process_group, "SENNIT_VERIFY", str(settings.verify), settings.verify)
        # NCCL goes on with ranks that differ, but their probes of the link would not match.
        _agreement.require_alike(model.process_group, "SENNIT_WIRE", settings.wire, settings.wire != "exact")
        _agreement.require_alike(
            model.process_group, "SENNIT_SERVERS", "set" if settings.has_servers else "unset", settings.has_servers
        )
        with torch.enable_grad():
            model.reducer = model.logger = StandIn(model, journal, settings)  # type: ignore[assignment]


@functools.cache
def adopt_new_models() -> None:
    construct = DistributedDataParallel.__init__

    @functools.wraps(construct)
    def construct_and_adopt(self: DistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        covered = self.device.type == "cpu" or _settings.read().overlap == "on"
        adopt(self, None if covered else "the layer has not been run on a GPU; SENNIT_OVERLAP=on turns it on there")

    DistributedDataParallel.__init__ = construct_and_adopt  # type: ignore[method-assign]


def journal_of(model: DistributedDataParallel) -> Journal:
    if not isinstance(journal := vars(_unwrapped(model)).get(JOURNAL), Journal):
        raise ValueError("this model has no overlap layer; call sennit.overlap(model) first, or use `sennit run`")
    return journal


def after_update(model: DistributedDataParallel, callback: Callable[[list[Parameter]], None]) -> None:
    journal = journal_of(model)
    ledger.flush()  # earlier steps are not the callback's
    journal.callbacks.append(callback)
    optimizers.listeners.add(journal)
    optimizers.install()
