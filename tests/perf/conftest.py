from collections.abc import Iterator
from pathlib import Path

import pytest
from perf_runs import STAND_INS, Programs


@pytest.fixture
def perf(tmp_path: Path) -> Iterator[Programs]:
    assert (STAND_INS / "libnccl.so.2").exists(), "run make perf perf-stand-ins first"
    programs = Programs(tmp_path, [], [])
    yield programs
    for process in programs.started:
        process.kill()
        process.wait()
    for holder in programs.reserved:
        holder.close()
