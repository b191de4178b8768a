"""What the layer has done for one model, and whom it tells."""

from collections import deque
from collections.abc import Callable
from typing import Any

from torch.nn import Parameter

from sennit import _settings
from sennit._overlap.trace import Trace
from sennit._planner import Plan

# After the script's last use of the gradients' norms.
STEPS_TO_KEEP_NORMS = 256
REPORTED_REPLANS = 64


class Journal:
    def __init__(self, parameters: list[Parameter], trace: Trace | None) -> None:
        self.parameter_ids = {id(parameter) for parameter in parameters}
        self.trace = trace
        self.callbacks: list[Callable[[list[Parameter]], None]] = []
        # SENNIT_VERIFY's check of slots that have just been updated.
        self.check_update: Callable[[list[Any]], None] | None = None
        self.active = True
        self.declined = False  # by SENNIT_OVERLAP, which sennit.overlap overrides
        # Local to this rank. Once false, every backward returns with its gradients in place, as under DDP.
        self.may_defer = True
        self._norms_used_at: int | None = None
        self.steps = 0
        self.deferred_updates = 0
        self.pending_updates = 0
        self.plan: str | None = None
        self.times: dict[str, float | None] = dict.fromkeys(
            ("forward_s", "backward_s", "communication_s", "predicted_step_s")
        )
        self.reviews = 0
        self._replans: deque[dict[str, Any]] = deque(maxlen=REPORTED_REPLANS)
        self._reasons: dict[str, str] = {}

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        """The model holds its journal, and a copy of the model is plain DDP."""
        return bool, ()

    def _say_once(self, cause: str, message: str, level: str = "warn") -> None:
        if cause not in self._reasons:
            self._reasons[cause] = message
            _settings.log(level, message)

    def leave_to_ddp(self, cause: str, level: str = "warn") -> None:
        self.active = False
        self._say_once(cause, f"the overlap layer leaves this model to plain DDP: {cause}", level)

    def stop_deferring(self, cause: str) -> None:
        self.may_defer = False
        self._say_once(cause, f"the overlap layer waits at the end of backward, as DDP does: {cause}")

    def note_undeferred(self, name: str, cause: str) -> None:
        self._say_once(cause, f"the overlap layer does not defer the update of {name!r} and any like it: {cause}")

    def note_use_of_norms(self) -> None:
        self._norms_used_at = self.steps

    def wants_norms(self) -> bool:
        return self._norms_used_at is not None and self.steps - self._norms_used_at <= STEPS_TO_KEEP_NORMS

    def note_plan(self, plan: Plan, needs_norms: bool, measured: bool) -> None:
        self.plan = plan.scheme
        self.times["predicted_step_s"] = plan.step if measured else None
        scores = ", ".join(f"{scheme} {seconds * 1000:.1f} ms" for scheme, seconds in plan.scores.items())
        _settings.log(
            "info",
            f"from step {self.steps + 1} the plan is '{plan.scheme}', with {len(plan.blocks)} blocks"
            f"{' and norms' if needs_norms else ''}; predicted steps: {scores}",
        )

    def note_replan(self, reason: str) -> None:
        self._replans.append({"step": self.steps + 1, "reason": reason})
        _settings.log("info", f"planning again after step {self.steps}: {reason}")

    def note_plan_kept(self, reason: str, step: float) -> None:
        self.times["predicted_step_s"] = step
        _settings.log("info", f"keeping the plan after step {self.steps}: {reason}")

    def report(self) -> dict[str, Any]:
        return {
            "active": self.active,
            "steps": self.steps,
            "plan": self.plan,
            "deferred_updates": self.deferred_updates,
            "pending_updates": self.pending_updates,
            "reasons": list(self._reasons.values()),
            "reviews": self.reviews,
            "replans": [dict(replan) for replan in self._replans],
            **self.times,
        }
