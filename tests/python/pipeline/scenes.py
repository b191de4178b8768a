"""Runs many scenes in one process group, and reports each as a test of its own.

A scene is a function that every rank calls with a folder that all share. It passes by returning.
"""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist


def _play(rank, size, scenes, folder):
    dist.set_debug_level_from_env()
    for scene in scenes:
        torch.set_default_dtype(torch.float64)
        torch.manual_seed(0)
        scene(Path(folder) / scene.__name__)
        dist.barrier()
        print(f"<{scene.__name__}>", flush=True)


class Troupe:
    """The first test starts the ranks. After a failure, the next test starts them again from its own scene."""

    def __init__(self, size, backend, scenes, **options):
        self._size, self._scenes, self._options = size, scenes, options | {"backend": backend}
        self._reports = {}

    def tests(self):
        name = f"{self._size}-{self._options['backend']}"
        return [pytest.param(self, scene, id=f"{name}-{scene.__name__}") for scene in self._scenes]

    def check(self, scene):
        if scene not in self._reports:
            self._play_from(scene)
        if self._reports[scene]:
            pytest.fail(self._reports[scene], pytrace=False)

    def _play_from(self, first):
        scenes = self._scenes[self._scenes.index(first) :]
        with tempfile.TemporaryDirectory() as folder:
            outcomes = ranks.launch(_play, self._size, scenes, folder, deadline=280, after_failure=2, **self._options)
        for scene in scenes:
            passed = all(f"<{scene.__name__}>" in outcome.stdout for outcome in outcomes)
            passed &= scene is not scenes[-1] or all(outcome.ok for outcome in outcomes)
            self._reports[scene] = "" if passed else "\n".join(map(str, outcomes))
            if not passed:
                return


def scenes_of(module):
    """Its functions that take a folder, in order."""
    own = (each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__)
    return [each for each in own if hasattr(each, "__code__") and each.__code__.co_varnames[:1] == ("folder",)]


@contextlib.contextmanager
def raises(kind, *phrases):
    with pytest.raises(kind, match="(?s)" + ".*".join(map(re.escape, phrases))) as caught:
        yield caught


@contextlib.contextmanager
def logged():
    """Gives the list that sennit's warnings on this rank go to."""
    from sennit import _settings

    lines = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_settings, "log", lambda level, line: level == "warn" and lines.append(line))
        yield lines
