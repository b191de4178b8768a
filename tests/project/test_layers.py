"""Dependencies point one way, and the environment has one way in."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# What each layer may include besides itself.
BELOW = {
    "base": set(),
    "kernels": {"base"},
    "net": {"base"},
    "collectives": {"base", "kernels", "net", "include"},
    "plugin": {"base", "kernels", "net", "include", "collectives"},
    "perf": {"base", "kernels", "net", "include", "collectives", "plugin"},
    "include": set(),
    "examples": {"include"},
}
LIBRARY = ["base", "kernels", "net", "collectives", "plugin"]


def sources_of(layer: str) -> list[Path]:
    sources = sorted(path for path in (ROOT / layer).rglob("*") if path.suffix in {".c", ".cc", ".cu", ".h", ".inc"})
    assert sources, f"{layer}/ has no sources"
    return sources


def project_includes(source: Path) -> list[Path]:
    """The project's files that `source` includes, found as the compiler finds them, relative to the root."""
    found = []
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', source.read_text(), flags=re.MULTILINE):
        candidates = (folder / name for folder in (source.parent, ROOT, ROOT / "include"))
        if header := next((path for path in candidates if path.is_file()), None):
            found.append(header.resolve().relative_to(ROOT.resolve()))
    return found


def test_includes_are_found():
    assert Path("base/settings.h") in project_includes(ROOT / "base/settings.cc")
    assert project_includes(ROOT / "examples/all_reduce.c") == [Path("include/sennit.h")]


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_includes_only_those_below_it(layer):
    offences = [
        f"{source.relative_to(ROOT)} includes {header}"
        for source in sources_of(layer)
        for header in project_includes(source)
        if header.parts[0] not in BELOW[layer] | {layer}
    ]
    assert offences == []


def test_only_the_settings_read_the_environment():
    readers = [
        str(source.relative_to(ROOT))
        for layer in LIBRARY
        for source in sources_of(layer)
        if re.search(r"\b((secure_)?getenv|environ)\b", re.sub(r"//.*", "", source.read_text()))
    ]
    assert readers == ["base/settings.cc"]
