"""Finds the compiled files of an installed package."""

from __future__ import annotations

import difflib
import importlib.metadata
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from opdoctor.errors import InputError
from opdoctor.model.facts import Python

_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class PackageFiles:
    name: str
    modules: tuple[str, ...]  # its top-level Python packages
    binaries: dict[str, str]  # by path: the dotted name that each would have as a module


def _files_of(name: str, site: Path, files: list[PurePath]) -> PackageFiles:
    modules = [f.parts[0] for f in files if len(f.parts) == 2 and f.name == "__init__.py"]
    binaries = {
        str(site / file): ".".join((*file.parts[:-1], file.name.partition(".")[0]))
        for file in sorted(files)
        # auditwheel's copies of system libraries are loaded only through what needs them.
        if _SHARED_LIBRARY.search(file.name) and not file.parts[0].endswith(".libs")
    }
    own = [module for module in modules if canonicalize_name(module) == canonicalize_name(name)]
    return PackageFiles(name, tuple(own or modules[:1]), binaries)


def _by_folder(name: str, site: Path) -> PackageFiles | None:
    """An editable install, or one on PYTHONPATH, has no list of its files."""
    module = name.replace("-", "_")
    if not module.isidentifier():
        return None
    inside = [*(site / module).glob("__init__.py"), *(site / module).rglob("*.so*")]
    files = [*inside, *site.glob(f"{module}.*so"), *site.glob(f"{module}_*.so")]
    return _files_of(name, site, [path.relative_to(site) for path in files]) if files else None


def find_package(name: str, python: Python) -> PackageFiles:
    """`name` is what pip installs or what Python imports."""
    wanted, names = canonicalize_name(name), []
    for site in map(Path, python.site_dirs):
        for distribution in importlib.metadata.distributions(path=[str(site)]):
            names.append(distribution.metadata["Name"] or "")
            provides = (distribution.read_text("top_level.txt") or "").split()
            if wanted in map(canonicalize_name, (names[-1], *provides)):
                found = _files_of(name, site, list(distribution.files or ()))
                if found.modules or found.binaries:
                    return found
                if folder := _by_folder(name, site):
                    return folder
        if folder := _by_folder(name, site):
            return folder
    if wanted in map(canonicalize_name, names):
        return PackageFiles(name, (), {})
    near = difflib.get_close_matches(name, names)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"--package {name}: it is not installed for {python.executable}.{hint}")
