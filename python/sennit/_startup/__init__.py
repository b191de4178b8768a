"""What `sennit run` does in a Python program. site/ gets it there."""

import os
from pathlib import Path

from sennit import _entry_points, _settings
from sennit._startup import _gloo, _models


def start() -> None:
    """Called as `import torch` ends, in launchers and data loaders too. So it loads nothing that may go unused."""
    settings = _settings.read()
    _entry_points.register_on_demand()  # this Python may not have sennit installed, and so no entry points
    if settings.serve_gloo:
        _gloo.serve_new_groups()
    _models.watch_new_models(settings.overlap)
    if path := os.environ.get("_SENNIT_PROFILE"):
        from sennit import _profile

        _profile.start(Path(path))
