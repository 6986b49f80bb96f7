"""The compilers and ninja, found as torch finds them."""

import os
import re
import shlex
from collections.abc import Mapping

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.files import names_in, search_path
from opdoctor.model.facts import Compiler, Fact, Tool, absent, known, unknown

_COMPILER_NAME = re.compile(r"(\w+-conda-linux-gnu-)?(g|clang)\+\+(-\d+)?")
_MOST_ALTERNATIVES = 12


def identify(banner: str) -> tuple[str, str]:
    """The family and version in a compiler's --version output."""
    if match := re.search(r"clang version (\d+(\.\d+)*)", banner):
        return "clang", match[1]
    family = "gcc" if "Free Software Foundation" in banner else "other"
    # The parentheses hold the vendor's own version: `c++ (crosstool-NG 1.24.0) 7.3.0`.
    match = re.search(r"\) (\d+\.\d+\.\d+)", banner) or re.search(r"(\d+\.\d+(\.\d+)?)", banner)
    return family, match[1] if match else ""


def _words(command: str, supervisor: Supervisor) -> list[str]:
    """Splits $CXX as ninja's shell would, since it may carry a launcher or flags."""
    if supervisor.which(command):
        return [command]
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def examine_compiler(
    supervisor: Supervisor, command: str, origin: str, deadline: Deadline
) -> Fact[Compiler]:
    words = _words(command, supervisor)
    if not words:
        return absent(f"{origin} is set but empty")
    path = supervisor.which(words[0])
    if path is None:
        problem = "is not an executable file" if os.sep in words[0] else "is not on PATH"
        return absent(f"{words[0]} ({origin}) {problem}")
    path = os.path.abspath(path)
    outcome = supervisor.run((path, *words[1:], "--version"), deadline)
    if outcome.timed_out:
        return absent(f"{path} ({origin}) hangs: {outcome.complaint} to --version")
    if not outcome.ok:
        return absent(f"{path} ({origin}) does not run: {outcome.complaint}")
    return known(Compiler((path, *words[1:]), path, *identify(outcome.output)), origin)


def probe_compiler(supervisor: Supervisor, system: str, deadline: Deadline) -> Fact[Compiler]:
    if "CXX" in supervisor.environment:
        return examine_compiler(supervisor, supervisor.environment["CXX"], "$CXX", deadline)
    if system == "Windows":
        return unknown("MSVC is not examined")
    return examine_compiler(supervisor, "c++", "torch's default", deadline)


def _nvcc_host_command(environment: Mapping[str, str]) -> tuple[str, str]:
    """Finds nvcc's host compiler, and the variable that names it."""
    # nvcc obeys its last -ccbin. torch's, from $CC, comes between the two NVCC_*_FLAGS.
    for variable in ("NVCC_APPEND_FLAGS", "CC", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN"):
        value = environment.get(variable, "")
        if variable.endswith("FLAGS"):
            value = (re.findall(r"(?:-ccbin|--compiler-bindir)[= ]+(\S+)", value) or [""])[-1]
        if value:
            return os.path.join(value, "gcc") if os.path.isdir(value) else value, f"${variable}"
    return "gcc", "nvcc's default"


def probe_nvcc_host_compiler(supervisor: Supervisor, deadline: Deadline) -> Fact[Compiler]:
    return examine_compiler(supervisor, *_nvcc_host_command(supervisor.environment), deadline)


def probe_other_compilers(
    supervisor: Supervisor, python: str, deadline: Deadline
) -> Fact[tuple[Compiler, ...]]:
    """Every C++ compiler in the usual places, for remedies to choose from."""
    toolsets = [f"/opt/rh/{name}/root/usr/bin" for name in names_in("/opt/rh")]
    on_path = search_path(supervisor.environment, "PATH")
    paths: dict[str, str] = {}
    # Under WSL, PATH holds Windows folders that take seconds to list.
    for folder in (*on_path, os.path.dirname(python), "/usr/bin", *toolsets):
        for name in () if folder.startswith("/mnt/c/") else names_in(folder):
            if "++" in name and _COMPILER_NAME.fullmatch(name):
                path = os.path.join(folder, name)
                paths.setdefault(os.path.realpath(path), path)
    facts = tasks.side_by_side(
        lambda path: examine_compiler(supervisor, path, "found", deadline),
        list(paths.values())[:_MOST_ALTERNATIVES],
    )
    return known(tuple(fact.value for fact in facts if fact.value), "PATH and the usual folders")


def probe_ninja(supervisor: Supervisor, deadline: Deadline) -> Fact[Tool]:
    path = supervisor.which("ninja")
    if path is None:
        return absent("ninja is not on PATH")
    outcome = supervisor.run((path, "--version"), deadline)
    if not outcome.ok:
        return absent(f"{path} does not run: {outcome.complaint}")
    return known(Tool(path, (outcome.output.split() or [""])[-1]), "PATH")
