"""Every CUDA toolkit on the machine, and the one that torch would use."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.cuda import tables
from opdoctor.files import is_in_any, search_path, text_of
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Fact, Python, Toolkit, absent, known

_NVCC = os.path.join("bin", "nvcc.exe" if os.name == "nt" else "nvcc")
_USUAL_HOMES = ("/usr/local/cuda*", "/opt/cuda*", "/opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*", "~/cuda*")
_SYSTEM_INCLUDES = ("/usr/local/include", "/usr/include")
_SYSTEM_LIBRARIES = ("/usr/local/lib", "/usr/lib64", "/usr/lib", "/usr/lib/*-linux-gnu")


def _torchs_choice(supervisor: Supervisor) -> Toolkit | None:
    """Picks the toolkit as torch does, which neither validates it nor follows links."""
    environment = supervisor.environment
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if environment.get(name)), None)
    if variable:
        home, found_via = os.path.abspath(environment[variable]), f"${variable}"
    elif nvcc := supervisor.which("nvcc"):
        home, found_via = os.path.dirname(os.path.dirname(os.path.abspath(nvcc))), "nvcc on PATH"
    elif os.path.exists("/usr/local/cuda"):
        home, found_via = "/usr/local/cuda", "torch's default folder"
    else:
        return None
    return Toolkit(home, found_via, True, environment.get("PYTORCH_NVCC") or _nvcc_of(home))


def _nvcc_of(home: str) -> str:
    return os.path.join(home, _NVCC)


def _other_homes(supervisor: Supervisor, python: Python | None) -> Iterator[tuple[str, str]]:
    for variable in ("CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"):
        if home := supervisor.environment.get(variable):
            yield home, f"${variable}"
    for pattern in _USUAL_HOMES:
        for home in sorted(glob.glob(os.path.expanduser(pattern)), reverse=True):
            yield home, "a usual folder"
    for folder in search_path(supervisor.environment, "PATH"):
        yield os.path.dirname(os.path.abspath(folder)), "PATH"
    if python:
        yield python.prefix, "the Python environment"
        for site in python.site_dirs:
            for home in sorted(glob.glob(os.path.join(glob.escape(site), "nvidia", "cu[0-9]*"))):
                yield home, "pip"


def _subfolders(root: str, *names: str) -> list[str]:
    """Lists a toolkit's folders of these names, also under targets/, as conda has them."""
    patterns = [os.path.join(glob.escape(root), via, n) for via in ("", "targets/*") for n in names]
    return [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]


def _real_root(supervisor: Supervisor, toolkit: Toolkit, deadline: Deadline) -> str:
    """Finds where the toolkit really is. A wrapper script on PATH misleads torch."""
    folder = os.path.dirname(os.path.realpath(toolkit.nvcc))
    if not os.path.exists(os.path.join(folder, "nvcc.profile")):
        outcome = supervisor.run((toolkit.nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), deadline)
        if match := re.search(r"^#\$ _HERE_=(.+)$", outcome.output, re.M):
            folder = match[1]
    root = os.path.dirname(folder)
    return toolkit.home if os.path.realpath(toolkit.home) == os.path.realpath(root) else root


def host_compiler_limits(host_config: str) -> tuple[int | None, int | None]:
    """The newest gcc and clang that a toolkit's crt/host_config.h lets through."""
    gcc = re.search(r"^#if __GNUC__ > (\d{1,3})\b", host_config, re.M)
    clang = re.search(r"unsupported clang version! .*less than (\d{1,3})\b", host_config)
    return int(gcc[1]) if gcc else None, int(clang[1]) - 1 if clang else None


def _with_contents(toolkit: Toolkit, root: str, supervisor: Supervisor) -> Toolkit:
    """Looks where torch's compile and link commands would."""
    version, environment = toolkit.version or "", supervisor.environment
    includes = [
        os.path.join(toolkit.home, "include"),
        *_subfolders(root, "include"),
        *search_path(environment, "CPATH", "CPLUS_INCLUDE_PATH", "CUDA_INC_PATH"),
        *_SYSTEM_INCLUDES,
    ]
    lib64 = os.path.join(toolkit.home, "lib64")
    libraries = [
        lib64 if os.path.exists(lib64) else os.path.join(toolkit.home, "lib"),
        *search_path(environment, "LIBRARY_PATH"),
        *(folder for pattern in _SYSTEM_LIBRARIES for folder in glob.glob(pattern)),
    ]
    configs = (text_of(os.path.join(folder, "crt", "host_config.h")) for folder in includes)
    max_gcc, max_clang = host_compiler_limits(next(filter(None, configs), ""))
    wanted_libraries = tables.extension_libraries() if os.name == "posix" else []
    return replace(
        toolkit,
        root=root,
        library_dirs=tuple(_subfolders(root, "lib64", "lib")),
        max_gcc=max_gcc or tables.newest_host_compiler(version, "gcc"),
        max_clang=max_clang or tables.newest_host_compiler(version, "clang"),
        missing_headers=tuple(h for h in tables.extension_headers() if not is_in_any(h, includes)),
        missing_libraries=tuple(n for n in wanted_libraries if not is_in_any(n, libraries)),
    )


def _examine(supervisor: Supervisor, toolkit: Toolkit, deadline: Deadline) -> Toolkit:
    if not supervisor.which(toolkit.nvcc):
        problem = "is not executable" if os.path.exists(toolkit.nvcc) else "does not exist"
        return replace(toolkit, problem=f"{toolkit.nvcc} {problem}")
    outcome = supervisor.run((toolkit.nvcc, "--version"), deadline)
    match = re.search(r"release (\d+\.\d+)", outcome.output)
    if not (outcome.ok and match):
        why = "it prints no version" if outcome.ok else outcome.complaint
        return replace(toolkit, problem=f"{toolkit.nvcc} does not run: {why}")
    listing = supervisor.run((toolkit.nvcc, "--list-gpu-code"), deadline)
    listed = map(Arch.from_nvcc_name, listing.output.split() if listing.ok else ())
    archs = tuple(sorted(arch for arch in listed if arch)) or tables.archs_of(match[1])
    toolkit = replace(toolkit, version=match[1], archs=archs)
    return _with_contents(toolkit, _real_root(supervisor, toolkit, deadline), supervisor)


def probe_toolkits(
    supervisor: Supervisor, python: Python | None, deadline: Deadline
) -> Fact[tuple[Toolkit, ...]]:
    selected = _torchs_choice(supervisor)
    found = {os.path.realpath(selected.home): selected} if selected else {}
    for home, found_via in _other_homes(supervisor, python):
        if os.path.isfile(_nvcc_of(home)):
            found.setdefault(
                os.path.realpath(home), Toolkit(home, found_via, False, _nvcc_of(home))
            )
    if not found:
        return absent("CUDA_HOME is not set, nvcc is not on PATH, and there is no /usr/local/cuda")
    toolkits = tasks.side_by_side(lambda kit: _examine(supervisor, kit, deadline), found.values())
    # Another folder's wrapper around a toolkit that is listed anyway is not a toolkit.
    distinct = [
        kit
        for kit in toolkits
        if kit.selected or kit.root in (None, kit.home) or os.path.realpath(kit.root) not in found
    ]
    return known(tuple(distinct), "nvcc and each toolkit's files")
