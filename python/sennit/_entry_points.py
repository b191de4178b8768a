"""What PyTorch calls, through the entry points in pyproject.toml, so that "sennit" is a backend without an import."""

import functools
import sys


def register_backend() -> None:
    """Newer releases of PyTorch call this when the backend is first asked for."""
    from sennit import _backend

    _backend.register()


def on_import_of_torch() -> None:
    """Every `import torch` calls this, and would fail with it."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if not hasattr(getattr(c10d, "Backend", None), "_ensure_backend_registered"):
        register_on_demand()


@functools.cache
def register_on_demand() -> None:
    """Registers the backend when a group first names it.

    Doing so at once would cost every program time. In PyTorch 2.11 it would also change groups such as "cpu:gloo",
    which get no default backend once any other is registered.
    """
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None or not hasattr(c10d, "BackendConfig"):
        return
    configure = c10d.BackendConfig.__init__

    @functools.wraps(configure)
    def register_and_configure(self: object, backend: str) -> None:
        if "sennit" in str(backend).lower():
            register_backend()
        configure(self, backend)

    c10d.BackendConfig.__init__ = register_and_configure
    if "sennit" not in c10d.Backend.backend_list:
        c10d.Backend.backend_list.append("sennit")  # for is_backend_available
