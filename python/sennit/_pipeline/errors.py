"""Errors that all ranks raise together, after which the pipeline works on."""


class RefusedError(ValueError):
    """The script asks for something that cannot be done."""


class ShapesChangedError(RefusedError):
    """A stage's output differs from that of the rehearsal."""


class FailedError(RuntimeError):
    """An exception on some rank."""
