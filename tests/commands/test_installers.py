"""Advice about packages, in environments that the real pip and uv made. Nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import needs

pytestmark = needs.compiler

# A build backend with no dependencies, so that it works without an index.
BACKEND = """
import subprocess, sysconfig, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    include = "-I" + sysconfig.get_path("include")
    subprocess.run(["g++", "-shared", "-fPIC", include, "acme.cpp", "-o", "acme.so"], check=True)
    info, name = "acme-1.2.dist-info/", "acme-1.2-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("acme.so")
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: acme\\nVersion: 1.2\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", f"acme.so,,\\n{info}METADATA,,\\n{info}WHEEL,,\\n{info}RECORD,,\\n")
    return name
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "acme", nullptr, -1};
PyMODINIT_FUNC PyInit_acme() { return PyModule_Create(&definition); }
"""
ACME = ("--package", "acme", "--op", "cpu_lion", "--provider", "bundled")


def installed_from_a_folder(machine, tool):
    """Gives the binary of a private extension, in a new environment that the tool made."""
    sources, prefix = machine.folder / "acme's sources", machine.folder / "env"
    sources.mkdir()
    for name, text in (("backend.py", BACKEND), ("pyproject.toml", PROJECT), ("acme.cpp", MODULE)):
        (sources / name).write_text(text)
    machine.python = str(prefix / "bin/python")
    machine.env.update(PIP_NO_INDEX="1", UV_OFFLINE="1")
    if tool == "uv":
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, prefix], check=True)
        install = ("uv", "pip", "install", "--python", machine.python)
    else:
        venv.create(prefix, symlinks=True, with_pip=True)
        install = (machine.python, "-m", "pip", "install")
    finished = machine.execute(*install, sources)
    assert finished.returncode == 0, finished.stderr
    return next(prefix.glob("lib/*/site-packages/acme.so"))


@pytest.mark.parametrize("tool", ["pip", pytest.param("uv", marks=needs.program("uv"))])
def test_the_fix_for_a_private_extension_runs_with_no_index_and_mends_it(machine, tool):
    binary = installed_from_a_folder(machine, tool)
    damaged = binary.read_bytes()[:5000]
    binary.unlink()  # uv links it to its cache
    binary.write_bytes(damaged)
    (command,) = machine.report(*ACME, "--quick").finding("binary-damaged")["remedies"][0][
        "commands"
    ]
    assert command.startswith("uv pip install") == (tool == "uv")
    finished = machine.execute("bash", "-c", command)
    assert finished.returncode == 0, finished.stderr
    assert machine.report(*ACME).json["packages"][0]["compatible"]


@needs.program("uv")
def test_with_neither_pip_nor_uv_the_advice_is_in_words(machine):
    installed_from_a_folder(machine, "uv").write_text("damaged")
    machine.drop_from_path("uv")
    remedy = machine.report(*ACME, "--quick").finding("binary-damaged")["remedies"][0]
    assert (remedy["commands"], "Install uv" in remedy["summary"]) == ([], True)


@needs.mounts
def test_a_python_that_refuses_installs_is_said_to(machine):
    library = Path(sysconfig.get_path("stdlib"))
    machine.python = str(Path(sys.executable).resolve())
    if not (library / "EXTERNALLY-MANAGED").exists():
        machine.hide(library / "this.py")  # which leaves a writable layer over that folder
        machine.shell(f"touch {library}/EXTERNALLY-MANAGED")
    assert "refuses installs" in machine.report("--quick").fact("installer")["obstacle"]


@needs.module("torch")
@pytest.mark.parametrize("also_holds", [None, "my_model.py"])
def test_pythonpath_is_dropped_only_if_nothing_else_goes_with_it(machine, also_holds):
    extra = machine.folder / "extra"
    extra.mkdir()
    (extra / "typing_extensions.py").touch()
    if also_holds:
        shutil.copy(extra / "typing_extensions.py", extra / also_holds)
    machine.python, machine.env["PYTHONPATH"] = sys.executable, str(extra)
    machine.shell('set -- "$1" -E "${@:2}"')  # opdoctor itself must still start
    report = machine.report("--op", "cpu_lion", "--provider", "bundled")
    (remedy,) = (r for r in report.findings[0]["remedies"] if "PYTHONPATH" in r["summary"])
    assert bool(remedy["commands"]) == (not also_holds)
    assert not also_holds or "also supplies my_model" in remedy["summary"]


@needs.module("torch")
@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError('a message that no signature knows')",
        "TypeError('Descriptors cannot be created directly.')",
        "ImportError('this release requires packaging >= 99')",
    ],
)
def test_a_module_on_pythonpath_that_raises_is_named_whatever_it_says(machine, error):
    module = machine.folder / "extra/typing_extensions.py"
    module.parent.mkdir()
    module.write_text(f"raise {error}")
    machine.python, machine.env["PYTHONPATH"] = sys.executable, str(module.parent)
    machine.shell('set -- "$1" -E "${@:2}"')  # opdoctor itself must still start
    finding = machine.report("--op", "cpu_lion", "--provider", "bundled").findings[0]
    assert finding["id"] == "python-dependency-mismatch"
    assert any(str(module) in line for line in finding["evidence"])
    assert "PYTHONPATH" in finding["remedies"][0]["summary"]
