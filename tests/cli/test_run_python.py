"""What `sennit run` does to Python programs that do not train, and to those in which sennit cannot work."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sennit_command import ROOT, SENNIT, execute, sennit_run, succeeded

# Without the package, where the tests run in a virtual environment.
PYTHON = os.path.realpath(sys.executable)
QUIET = {"SENNIT_LOG": "off", "PYTHONDONTWRITEBYTECODE": "1"}
STATE = "import sys; state = [sys.path, sorted(sys.modules)]; import json; print(json.dumps(state))"


def interpreters():
    """One of each version that runs here."""
    candidates = [shutil.which(f"python{version}") for version in ["2.7", *(f"3.{minor}" for minor in range(5, 20))]]
    candidates += sorted(Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/*/bin/python"))
    found = {}
    for python in filter(None, [PYTHON, *candidates]):
        if "shims" not in Path(python).parts:
            version = subprocess.run([python, "-c", "import sys; print(sys.version_info[:2])"], capture_output=True)
            found.setdefault(version.stdout, python)
    return [python for version, python in found.items() if version]


def test_other_programs_see_no_difference():
    for python in interpreters():
        given = QUIET | {"PYTHONPATH": "/mine"}
        path, modules = json.loads(succeeded(execute([python, "-c", STATE], given)).stdout)
        done = succeeded(sennit_run("--", python, "-c", STATE, variables=given))
        path_now, modules_now = json.loads(done.stdout)
        assert (path_now, done.stderr) == (path, ""), python
        assert set(modules_now) - {"__future__"} == set(modules) - {"__future__"}, python


def test_only_the_package_becomes_importable():
    program = (
        "import importlib.util, sys, sennit; print(sennit.__file__, 'torch' in sys.modules, "
        "[name for name in ('_sennit_finder', '_gloo', '_settings', 'bench') if importlib.util.find_spec(name)])"
    )
    done = succeeded(sennit_run("--", PYTHON, "-c", program, cwd="/"))
    assert done.stdout == f"{ROOT}/python/sennit/__init__.py False []\n"


def test_an_existing_sitecustomize_runs_once_under_its_own_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print(__name__)\nmark = 7\n")
    given = QUIET | {"PYTHONPATH": str(tmp_path)}
    for python in interpreters():
        program = "import sitecustomize; print(sitecustomize.mark)"
        done = sennit_run("--", SENNIT, "run", "--", python, "-c", program, variables=given)
        assert (done.stdout, done.stderr) == ("sitecustomize\n7\n", ""), python


@pytest.mark.parametrize("fault", ["raise KeyError('theirs')", "import no_such_module"])
def test_a_broken_sitecustomize_is_reported_as_it_is_without_sennit(fault, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(fault)
    given = QUIET | {"PYTHONPATH": str(tmp_path)}
    plain = execute([PYTHON, "-c", "print('on')"], given)
    done = sennit_run("--", PYTHON, "-c", "print('on')", variables=given)
    assert "Error" in plain.stderr
    assert (done.stdout, done.stderr) == (plain.stdout, plain.stderr)


def stand_in_for_torch(folder, version):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").write_text(f"__version__ = {version!r}\nfrom . import distributed\n")
    (folder / "torch/distributed.py").write_text("def init_process_group(backend):\n    print('real', backend)\n")
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.mark.parametrize(
    ("version", "cause"),
    [("2.10.0+cu128", "needs PyTorch 2.11 or later, and this is 2.10.0+cu128"), ("9.0.0", "'torch")],
)
def test_an_unusable_pytorch_is_left_alone_with_one_warning(version, cause, tmp_path):
    given = stand_in_for_torch(tmp_path, version)
    assert len(succeeded(sennit_run("--", PYTHON, "-c", "import torch", variables=given)).stderr.splitlines()) == 1

    program = "import torch.distributed as dist; dist.init_process_group('gloo'); dist.init_process_group('gloo')"
    done = succeeded(sennit_run("--", PYTHON, "-c", program, variables=given))
    assert done.stdout == "real gloo\n" * 2
    _, warning = done.stderr.splitlines()
    assert "warning: sennit is off in this Python" in warning
    assert cause in warning


def test_pytorch_is_found_and_loaded_as_always(tmp_path):
    program = (
        "import importlib.util as util; spec = util.find_spec('torch');"
        "print(spec.origin, spec.loader.is_package('torch'));"
        "import torch; print(type(torch.__loader__), type(torch.__spec__.loader))"
    )
    given = stand_in_for_torch(tmp_path, "2.0.0")
    plain = succeeded(execute([PYTHON, "-c", program], given))
    assert sennit_run("--", PYTHON, "-c", program, variables=given).stdout == plain.stdout


def test_a_missing_pytorch_stays_missing():
    program = "import importlib.util as util, sys; del sys.path[:]; print(util.find_spec('torch'))"
    assert sennit_run("--", PYTHON, "-c", program).stdout == "None\n"
