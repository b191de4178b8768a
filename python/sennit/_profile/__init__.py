"""Records the profile for `sennit run --profile`. docs/predict.md describes the file, and cli/predict reads it.

`recorder` follows the first steps through PyTorch's own hooks, so it needs neither DDP nor the overlap layer. It fills
a `step` for each. `link` times the network, and `document` turns all of that into the file.
"""

from pathlib import Path

from sennit._profile import link
from sennit._profile.recorder import Recorder


def start(path: Path) -> None:
    link.measure_for_new_models()
    Recorder(path).start()
