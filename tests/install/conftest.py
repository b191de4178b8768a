import shutil
import sys

import pytest
from installing import copy_checkout, output, pip, without_compiling


@pytest.fixture(scope="session")
def prebuilt(tmp_path_factory):
    return without_compiling(tmp_path_factory.mktemp("prebuilt"))


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, prebuilt):
    folder = tmp_path_factory.mktemp("wheel")
    checkout = copy_checkout(folder / "checkout")
    output(pip(sys.executable, "wheel", "--wheel-dir", folder, "."), prebuilt, cwd=checkout)
    shutil.rmtree(checkout)
    (built,) = folder.glob("*.whl")
    return built
