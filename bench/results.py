"""What a case measured, as kept in one JSON file per case."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


class FailedError(Exception):
    """A program failed, gave a wrong result or printed something unexpected."""


class SkippedError(Exception):
    """This machine lacks what the case needs."""


@dataclass
class Series:
    """One quantity at one size, with a sample per round."""

    name: str
    size: int
    samples: list[float] = field(default_factory=list)
    note: str = ""  # the settings, or the algorithm that ran
    pooled: list[float] = field(default_factory=list)  # single operations of all rounds, where a percentile needs them


@dataclass
class Result:
    case: str
    hardware: str
    date: str
    settings: list[str] = field(default_factory=list)  # given to sennit with --set
    series: list[Series] = field(default_factory=list)
    skipped: str = ""
    failed: str = ""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.case}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")


def load(folder: Path, case: str) -> Result | None:
    path = folder / f"{case}.json"
    try:
        fields = json.loads(path.read_text())
        return Result(**{**fields, "series": [Series(**one) for one in fields["series"]]})
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise FailedError(f"{path} is not a result ({error}); measure {case} again") from error
