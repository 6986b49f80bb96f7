"""Values for remedies: the programs and package names to use in this environment."""

import os
import shutil

from opdoctor.model import versions
from opdoctor.model.origin import Installer
from opdoctor.remedies.shell import Words, words
from opdoctor.remedies.situation import Situation


def sudo(here: Situation) -> str:
    host = here.facts.host.value
    return Words("" if host and host.is_root else "sudo ")


def installer(here: Situation) -> Installer | None:
    """Gives the installer that was found, or else the interpreter's pip."""
    python = here.facts.python.value
    own_pip = Installer((python.executable, "-m", "pip")) if python else None
    return here.facts.installer.value or own_pip


def _pip(here: Situation, command: str) -> Words | None:
    found = installer(here)
    return words(*found.program, command, *found.options) if found else None


def pip_install(here: Situation) -> str | None:
    return _pip(here, "install")


def pip_check(here: Situation) -> str | None:
    return _pip(here, "check")


def conda(here: Situation) -> str:
    path = here.facts.variable("PATH") or ""
    found = (name for name in ("conda", "mamba", "micromamba") if shutil.which(name, path=path))
    # A batch job has the environment of `conda activate`, but not its shell function.
    named = () if here.is_log else map(os.environ.get, ("CONDA_EXE", "MAMBA_EXE"))
    return next(found, None) or next(filter(None, named), "conda")


def conda_install(here: Situation) -> str | None:
    python = here.facts.python.value
    if python is None or python.kind != "conda":
        return None
    return words(conda(here), "install", "-y", "-p", python.prefix, "-c", "conda-forge")


def conda_triple(here: Situation) -> str:
    host = here.facts.host.value
    return f"{host.machine if host else 'x86_64'}-conda-linux-gnu"


def conda_gxx(here: Situation) -> str:
    host, toolkit = here.facts.host.value, here.facts.toolkit
    package = "gxx_linux-aarch64" if host and host.machine == "aarch64" else "gxx_linux-64"
    limit = toolkit.max_gcc if toolkit and here.facts.on_cuda else None
    return f"{package}={limit}" if limit else package


def higher_open_files(here: Situation) -> str | None:
    limits = here.facts.limits.value
    if limits is None or limits.open_files == limits.open_files_hard:
        return None
    return str(min(limits.open_files_hard or 65536, 65536))


def python_version(here: Situation) -> str | None:
    python = here.facts.python.value
    return versions.major_minor(python.version) if python and python.version else None


def python_digits(here: Situation) -> str | None:
    version = python_version(here)
    return version and version.replace(".", "")


def python_prefix(here: Situation) -> str | None:
    return here.facts.python.value.prefix if here.facts.python.value else None


def compiler_major(here: Situation) -> str | None:
    compiler = here.facts.compiler.value
    return str(versions.major(compiler.version)) if compiler and compiler.version else None


def max_gcc(here: Situation) -> str | None:
    toolkit = here.facts.toolkit
    return str(toolkit.max_gcc) if toolkit and toolkit.max_gcc else None
