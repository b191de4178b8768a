"""The Python package reads the library's own table, and writes through its logger."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sennit import _settings

ROOT = Path(__file__).parents[2].resolve()


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SENNIT_", "NCCL_")):
            monkeypatch.delenv(name)


def python(program, **variables):
    return subprocess.run([sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True)


def test_the_defaults():
    assert _settings.read() == _settings.Settings("warn", False, True, "cpu", "auto", 0, "", "exact", False)


def test_each_value_reaches_its_field(monkeypatch):
    trace = os.fsdecode(b"a=b\n\xff.json")
    given = {"LOG": "Off", "DETERMINISTIC": "yes", "SERVE_GLOO": "0", "OVERLAP": "on", "PLAN": " equal", "VERIFY": "3"}
    for name, value in (given | {"TRACE": trace, "WIRE": "BF16", "SERVERS": "a"}).items():
        monkeypatch.setenv(f"SENNIT_{name}", value)
    assert _settings.read() == _settings.Settings("off", True, False, "on", "equal", 3, trace, "bf16", True)


def test_a_bad_value_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("SENNIT_OVERLAP", "gpu")
    with pytest.raises(ValueError, match="SENNIT_OVERLAP='gpu' is not valid; use off, cpu or on"):
        _settings.read()


@pytest.mark.parametrize(
    ("level", "lines"), [("off", []), ("", [r"warning: a\x0ab"]), ("info", [r"warning: a\x0ab", "c"])]
)
def test_the_log_follows_its_setting_and_keeps_a_message_on_its_line(level, lines):
    done = python(r"from sennit._settings import log; log('warn', 'a\nb'); log('info', 'c')", SENNIT_LOG=level)
    assert [line.partition("]: ")[2] for line in done.stderr.splitlines()] == lines


def test_a_missing_library_is_reported_with_the_cure(tmp_path):
    (tmp_path / "python/sennit").mkdir(parents=True)
    for name in ("__init__.py", "_library.py"):
        (tmp_path / "python/sennit" / name).write_bytes((ROOT / "python/sennit" / name).read_bytes())
    load, variables = "from sennit import _library; _library.load()", {"PYTHONPATH": str(tmp_path / "python")}
    assert "is missing; install sennit again" in python(load, BUILD="build", **variables).stderr
    (tmp_path / "Makefile").touch()
    assert f"is missing; run make in {tmp_path}" in python(load, BUILD="build", **variables).stderr


def test_the_package_and_the_library_have_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f'#define SENNIT_VERSION "{version}"' in (ROOT / "include/sennit.h").read_text()
