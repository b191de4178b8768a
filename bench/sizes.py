"""Message sizes, in bytes."""

import re

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SWEEP = tuple(8 << shift for shift in range(0, 25, 2))


def name_size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_size(word: str) -> int:
    """A size that a sweep can run, such as 512 or 2M."""
    match = re.fullmatch(r"([0-9]+)([KM]?)", word.upper())
    size = int(match[1]) * {"": 1, "K": KIB, "M": MIB}[match[2]] if match else 0
    if not 0 < size <= SWEEP[-1] or size % 4:
        raise ValueError(f"{word!r} is not a multiple of 4 from 4 to 128M")
    return size
