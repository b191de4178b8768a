"""What SENNIT_WIRE means for one model's gradients. The constants are those of base/wire.h and docs/wire.md."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

LEAST_NARROWED_BYTES = 1 << 20
# The most that a narrowed sum is off: a share of the sum of its terms' magnitudes, and a little for each rank.
RELATIVE_ERROR = 0.016
ABSOLUTE_ERROR = 2.0**-132


@dataclass(frozen=True)
class Wire:
    is_on: bool = False
    # They count as one sum, so that a block is narrowed or not whatever its own size.
    float32_bytes: int = 0
    other_bytes: int = 0

    @classmethod
    def of(cls, setting: str, parameters: Iterable[torch.Tensor] = ()) -> "Wire":
        sizes = [(parameter.dtype == torch.float32, parameter.nbytes) for parameter in parameters]
        float32_bytes = sum(size for is_float32, size in sizes if is_float32)
        return cls(setting == "bf16", float32_bytes, sum(size for _, size in sizes) - float32_bytes)

    def may_round(self, gradient: torch.Tensor) -> bool:
        return self.is_on and gradient.dtype == torch.float32

    @property
    def narrows_most(self) -> bool:
        return self.is_on and self.float32_bytes >= max(LEAST_NARROWED_BYTES, self.other_bytes)

    @property
    def probe_type(self) -> torch.dtype:
        """A type of four bytes that travels as most of the gradients do."""
        return torch.int32 if self.is_on and not self.narrows_most else torch.float32
