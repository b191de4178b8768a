"""Random numbers that depend on what is computed, and not on where or in which order."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch


class Dice:
    def __init__(self, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()  # type: ignore[no-untyped-call]
            self._generators.append(torch.cuda.default_generators[device.index])
        with self.borrowed():
            self.seed = int(torch.randint(2**62, ()))  # the ranks then take the first's

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Leaves the script's own random numbers as they were."""
        states = [generator.get_state() for generator in self._generators]
        try:
            yield
        finally:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)

    def set_for(self, *purpose: int | str) -> None:
        digest = hashlib.blake2b(repr((self.seed, *purpose)).encode(), digest_size=7).digest()
        for generator in self._generators:
            generator.manual_seed(int.from_bytes(digest, "little"))
