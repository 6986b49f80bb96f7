"""Supplies, in a temporary folder, the Python packages that a GPU machine's environment lacks."""

import shutil
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

WHEELS = Path(__file__).with_name("wheels")

# Package names by module.
FOR_OPDOCTOR = {
    "click": "click",
    "distro": "distro",
    "msgspec": "msgspec",
    "packaging": "packaging",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "rich": "rich",
    "tomli": "tomli",
    "webencodings": "webencodings",
}
FOR_SOME_STEPS = {
    "cpuinfo": "py-cpuinfo",
    "elftools": "pyelftools",
    "hypothesis": "hypothesis",
    "pynvml": "nvidia-ml-py",
    "pytest": "pytest",
}
# pip carries copies of these that work outside it.
INSIDE_PIP = ("distro", "packaging", "platformdirs", "tomli")


def fetch():
    """Downloads every package that may be missing. Returns pip's exit status."""
    if not find_spec("pip"):
        sys.exit("--fetch needs pip. Set PYTHON to an interpreter of the same version that has it.")
    names = [*FOR_OPDOCTOR.values(), *FOR_SOME_STEPS.values()]
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "-d", WHEELS]
    return subprocess.run([*download, *names]).returncode


def _unpack_missing_wheels(folder):
    for wheel in WHEELS.glob("*.whl"):
        if not any(distributions(name=wheel.name.partition("-")[0])):
            shutil.unpack_archive(wheel, folder, "zip")


def _from_inside_pip(module, folder):
    pip = find_spec("pip")
    copy = pip and Path(pip.origin).parent / "_vendor" / module
    if copy and copy.is_dir():
        shutil.copytree(copy, folder / module)
        for source in (folder / module).glob("*.py"):
            text = source.read_text(encoding="utf-8").replace("pip._vendor.", "")
            source.write_text(text, encoding="utf-8")


def supply(folder):
    """Puts what it can find into the folder. Returns the packages still missing, by module."""
    missing = {}
    _unpack_missing_wheels(folder)
    for module, package in {**FOR_OPDOCTOR, **FOR_SOME_STEPS}.items():
        if find_spec(module):
            continue
        if module in INSIDE_PIP and not any(folder.glob(f"{module}*")):
            _from_inside_pip(module, folder)
        if not any(folder.glob(f"{module}*")):
            missing[module] = package
    return missing
