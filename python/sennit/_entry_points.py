"""What PyTorch calls, through the entry points in pyproject.toml, so that "sennit" is a backend without an import."""

import sys


def register_backend() -> None:
    """Newer releases of PyTorch call this when the backend is first asked for."""
    from sennit import _backend

    _backend.register()


def on_import_of_torch() -> None:
    """Every `import torch` calls this, and would fail with it."""
    backends = getattr(sys.modules.get("torch.distributed"), "Backend", None)
    if backends is None or hasattr(backends, "_ensure_backend_registered"):
        return
    try:
        register_backend()
    except Exception as error:
        failure = error

        def refuse(*_: object) -> None:
            raise RuntimeError(f"the backend 'sennit' could not be registered: {failure}") from failure

        backends.register_backend("sennit", refuse, devices=["cpu"])
