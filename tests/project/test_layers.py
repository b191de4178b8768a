"""Dependencies point one way, and the environment has one way in."""

import ast
import graphlib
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
    "cli": {"base", "kernels", "net", "include", "collectives", "plugin"},
    "python": set(),  # extensions are compiled on the user's machine, from the package alone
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
            # A link to a header counts as being where the link is.
            found.append((header.parent.resolve() / header.name).relative_to(ROOT.resolve()))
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


def library_sources_with(pattern: str) -> list[str]:
    return [
        str(source.relative_to(ROOT))
        for layer in LIBRARY
        for source in sources_of(layer)
        if re.search(pattern, re.sub(r"//.*", "", source.read_text()))
    ]


def test_only_the_settings_read_the_environment():
    assert library_sources_with(r"\b((secure_)?getenv|environ)\b") == ["base/misspellings.cc", "base/settings.cc"]


def test_the_library_has_one_kind_of_timed_wait():
    """In the wheel for glibc 2.28, the standard ones follow the wall clock."""
    assert library_sources_with(r"condition_variable|timed_mutex|pthread_cond_") == ["base/condition.h"]


# What each part of the Python package may import besides itself. "sennit" is the public module.
IMPORTS = {
    "_library": set(),
    "_agreement": set(),
    "_settings": {"_library"},
    "_native": {"_library", "_settings"},
    "_planner": {"_library"},
    "_programs": {"_library"},
    "_backend": {"_library", "_settings", "_native"},
    "_entry_points": {"_backend"},
    "_overlap": {"_library", "_agreement", "_settings", "_native", "_planner", "_backend"},
    "_profile": {"_settings", "_overlap"},
    "_startup": {"_library", "_agreement", "_settings", "_native", "_backend", "_entry_points", "_overlap", "_profile"},
    "_pipeline": {"_library", "_settings", "_backend"},
    "pipeline": {"_pipeline"},
    "sennit": {"_overlap", "pipeline"},
}
PACKAGE = ROOT / "python/sennit"


def part_of(source: Path) -> str:
    return source.relative_to(PACKAGE).parts[0].removesuffix(".py").replace("__init__", "sennit")


def imported_parts(source: Path) -> set[str]:
    names = []
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    paths = [[*name.split("."), "sennit"] for name in names]
    return {path[1] if path[1] in IMPORTS else "sennit" for path in paths if path[0] == "sennit"}


def test_python_imports_are_found():
    assert imported_parts(PACKAGE / "_settings.py") == {"_library"}


def test_a_python_module_imports_only_those_below_it():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # raises for a cycle
    sources = sorted(PACKAGE.rglob("*.py"))
    assert {part_of(source) for source in sources} == set(IMPORTS)
    offences = [
        f"{source.relative_to(ROOT)} imports {part}"
        for source in sources
        for part in imported_parts(source) - IMPORTS[part_of(source)] - {part_of(source)}
    ]
    assert offences == []
