import platform
import shutil
import venv

import pytest
from hypothesis import settings

from opdoctor.cuda import tables
from opdoctor.providers.bundled import recipes
from tests.support import hidden_gpu, libraries
from tests.support.libraries import DOUBLES
from tests.support.machine import Machine

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An environment with nothing installed: no torch, no opdoctor, not even pip."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


@pytest.fixture
def machine(tmp_path, bare_python):
    return Machine(tmp_path, bare_python)


@pytest.fixture(scope="session")
def cpu_library(tmp_path_factory):
    recipe = recipes.cpu_optimizers(libraries.compiler(), platform.machine())
    return str(libraries.built(recipe, tmp_path_factory.mktemp("cpu")))


@pytest.fixture(scope="session")
def toolkit_double(tmp_path_factory):
    home = shutil.copytree(DOUBLES / "cuda_toolkit", tmp_path_factory.mktemp("double") / "cuda")
    (home / "bin/nvcc.profile").touch()
    (home / "lib64").mkdir()
    (home / "lib64/libcudart_static.a").write_text("!<arch>\n")  # the double is all in its header
    for name in tables.extension_headers():
        (home / "include" / name).touch()
    (home / "lib64/libcudart.so").touch()
    return home


@pytest.fixture(scope="session")
def driver_double(tmp_path_factory):
    return hidden_gpu.build_driver_double(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu_double(machine, toolkit_double, driver_double):
    """A healthy GPU node, made of doubles."""
    machine.env.update(CUDA_HOME=str(toolkit_double), LD_LIBRARY_PATH=str(driver_double))
    return machine


def pytest_terminal_summary(terminalreporter):
    reports = (r for kind in ("passed", "failed") for r in terminalreporter.stats.get(kind, ()))
    scores = [value for r in reports for name, value in r.user_properties if name == "score"]
    if scores:
        terminalreporter.section(f"{len(scores)} environments in which a real job failed")
        for claim in scores[0]:
            terminalreporter.line(f"{sum(score[claim] for score in scores):4}  {claim}")
