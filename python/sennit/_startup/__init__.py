"""What `sennit run` does in a Python program. site/ gets it there."""

from sennit import _entry_points, _settings
from sennit._startup import _gloo


def start() -> None:
    """Called once, as `import torch` ends."""
    settings = _settings.read()
    _entry_points.register_on_demand()  # this Python may not have sennit installed, and so no entry points
    if settings.serve_gloo:
        _gloo.serve_new_groups()
    if settings.overlap != "off":
        from sennit import _overlap

        _overlap.adopt_new_models()
