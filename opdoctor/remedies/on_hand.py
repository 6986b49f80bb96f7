"""Values for remedies: what is already on this machine, so that nothing need be installed."""

from __future__ import annotations

import getpass
import glob
import os
import re
import sysconfig

from opdoctor.files import is_in_any, search_path, text_of
from opdoctor.knowledge import cuda, torch_releases
from opdoctor.model import versions
from opdoctor.model.arch import Arch, arch_list, nearest_supported
from opdoctor.model.facts import ArchOrigin, Compiler, Toolkit
from opdoctor.remedies.situation import Situation, Value


def _other_compiler(here: Situation) -> Compiler | None:
    """The newest gcc, or else clang, that torch and nvcc both accept and that is not at fault."""
    facts, torch = here.facts, here.facts.torch.value
    in_use = facts.compiler.value
    if here.finding.id == "host-compiler-too-new" or here.finding.details.get("for") == "nvcc":
        in_use = None  # the fault lies with $CC, so $CXX itself may be the answer
    oldest_gcc = (torch and torch_releases.oldest_gcc(torch.version)) or 5
    toolkit = facts.toolkit if facts.on_cuda else None
    usable = [
        compiler
        for compiler in facts.other_compilers.value or ()
        if not (in_use and os.path.realpath(in_use.path) == os.path.realpath(compiler.path))
        and (compiler.family != "gcc" or versions.major(compiler.version) >= oldest_gcc)
        and (compiler.family == "gcc" or here.finding.id != "openmp-missing")
        and (toolkit is None or toolkit.accepts(compiler))
    ]
    return max(usable, key=lambda c: (c.family == "gcc", versions.release(c.version)), default=None)


def other_cxx(here: Situation) -> str | None:
    compiler = _other_compiler(here)
    return compiler.path if compiler else None


def other_cc(here: Situation) -> str | None:
    cxx = other_cxx(here)
    if cxx is None:
        return None
    folder, name = os.path.split(cxx)
    cc = os.path.join(folder, name.replace("clang++", "clang").replace("g++", "gcc"))
    return cc if os.path.exists(cc) else cxx


def _wanted_archs(here: Situation) -> tuple[Arch, ...]:
    target, nvidia = here.facts.target_archs.value, here.facts.nvidia.value
    if target and target.origin in (ArchOrigin.OPTION, ArchOrigin.VARIABLE):
        return target.archs
    return nvidia.capabilities if nvidia else ()


def _other_toolkits(here: Situation) -> list[Toolkit]:
    """Those that suit torch, the driver and the GPUs, best first."""
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    torch_cuda, driver_cuda = torch and torch.cuda, nvidia and nvidia.driver_cuda
    suitable = [
        kit
        for kit in here.facts.toolkits.value or ()
        if kit.version
        and not kit.selected
        and (not torch_cuda or versions.major(kit.version) == versions.major(torch_cuda))
        and (not driver_cuda or versions.major(kit.version) <= versions.major(driver_cuda))
        and all(arch.base in kit.archs for arch in _wanted_archs(here))
    ]
    return sorted(suitable, key=lambda k: (k.version != torch_cuda, len(k.missing_headers)))


def other_toolkit(here: Situation) -> str | None:
    return next((kit.root or kit.home for kit in _other_toolkits(here)), None)


def whole_toolkit(here: Situation) -> str | None:
    whole = (k for k in _other_toolkits(here) if not (k.missing_headers or k.missing_libraries))
    return next((kit.root or kit.home for kit in whole), None)


def toolkit_root(here: Situation) -> str | None:
    return here.facts.toolkit.root if here.facts.toolkit else None


def _nvidia_folders(here: Situation, kind: str) -> list[str]:
    """The `include` or `lib` folders of the toolkit and of the wheels that torch pulled in."""
    python, root = here.facts.python.value, toolkit_root(here)
    patterns = [f"{glob.escape(root)}/{via}{kind}" for via in ("", "targets/*/")] if root else []
    if python:
        patterns += [f"{glob.escape(site)}/nvidia/*/{kind}" for site in python.site_dirs]
        patterns.append(f"{glob.escape(python.prefix)}/{kind}")
    return [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]


def _folder_with(name: str, folders: list[str]) -> str | None:
    return next((folder for folder in folders if is_in_any(name, [folder])), None)


def folders_with_headers(here: Situation) -> str | None:
    toolkit, seen = here.facts.toolkit, here.finding.details.get("header")
    wanted = [*(toolkit.missing_headers if toolkit else ()), *([seen] if seen else [])]
    folders = [_folder_with(header, _nvidia_folders(here, "include")) for header in wanted]
    found = [folder for folder in folders if folder]
    return os.pathsep.join(dict.fromkeys(found)) if found and found == folders else None


def folder_with_library(here: Situation) -> str | None:
    name = here.finding.details.get("library")
    others = [folder for kit in here.facts.toolkits.value or () for folder in kit.library_dirs]
    linked_from = search_path(here.facts.environment.value or {}, "LIBRARY_PATH")
    return name and _folder_with(name, [*_nvidia_folders(here, "lib"), *others, *linked_from])


def folder_with_link_name(here: Situation) -> str | None:
    name = here.finding.details.get("link_name")
    folders = [*_nvidia_folders(here, "lib*"), *_nvidia_folders(here, "lib*/stubs")]
    return name and _folder_with(f"lib{name}.so", folders)


def supported_archs(here: Situation) -> str | None:
    """The wanted architectures as far as this nvcc goes, if that still serves the GPUs here."""
    toolkit, nvidia = here.facts.toolkit, here.facts.nvidia.value
    if toolkit is None:
        return None
    gpus = nvidia.capabilities if nvidia else ()
    kept = {arch for arch in _wanted_archs(here) if arch.base in toolkit.archs}
    uncovered = [gpu for gpu in gpus if not any(arch.runs_on(gpu) for arch in kept)]
    kept |= {nearest_supported(gpu, toolkit.archs) for gpu in uncovered}
    if not kept or any(arch.base not in toolkit.archs for arch in kept):
        return None
    return arch_list(tuple(sorted(kept)))


def gpu_archs(here: Situation) -> str | None:
    nvidia = here.facts.nvidia.value
    return arch_list(nvidia.capabilities) if nvidia and nvidia.capabilities else None


def cuda_for_arch(here: Situation) -> str | None:
    known = here.facts.toolkit.archs if here.facts.toolkit else ()
    refused = [arch for arch in _wanted_archs(here) if arch.base not in known]
    return cuda.toolkits_for(max(refused)) if refused else None


def path_without_libcuda(here: Situation) -> str | None:
    nvidia, path = here.facts.nvidia.value, here.facts.variable("LD_LIBRARY_PATH")
    if not (nvidia and nvidia.libcuda and path):
        return None
    culprit, folders = os.path.dirname(nvidia.libcuda), path.split(os.pathsep)
    kept = [folder for folder in folders if os.path.realpath(folder) != culprit]
    return os.pathsep.join(kept) if kept != folders else None


def path_without_shadows(here: Situation) -> str:
    culprits = here.finding.details.get("shadowing", "").split(os.pathsep)
    folders = (here.facts.variable("LD_LIBRARY_PATH") or "").split(os.pathsep)
    return os.pathsep.join(
        f for f in folders if os.path.dirname(os.path.join(f, "")) not in culprits
    )


def compilers_libstdcxx(here: Situation) -> str | None:
    """One that has the version that was asked for, from beside the compiler or the system."""
    version, compiler = here.finding.details.get("symbol_version"), here.facts.compiler.value
    prefixes = (
        [os.path.dirname(os.path.dirname(os.path.realpath(compiler.path)))] if compiler else []
    )
    for prefix in (*prefixes, "/usr"):
        for pattern in ("lib64", "lib", "lib/*-linux-gnu"):
            for path in glob.glob(f"{glob.escape(prefix)}/{pattern}/libstdc++.so.6"):
                if version and f"{version}\0" in text_of(path):
                    return path
    return None


def libaio_prefix(here: Situation) -> str | None:
    python = here.facts.python.value
    for prefix in (python and python.prefix, here.facts.variable("CONDA_PREFIX")):
        if prefix and all(is_in_any(n, [prefix]) for n in ("include/libaio.h", "lib/libaio.so")):
            return prefix
    return None


def environment_ninja_folder(here: Situation) -> str | None:
    python = here.facts.python.value
    return _folder_with("ninja", [os.path.dirname(python.executable)]) if python else None


def own_ninja_folder(here: Situation) -> str | None:
    # The end of PATH is no use while a broken ninja comes earlier.
    if environment_ninja_folder(here) or "not on PATH" not in here.facts.ninja.source:
        return None
    return _folder_with("ninja", [sysconfig.get_path("scripts")])


def writable_temp(here: Situation) -> str | None:
    folders = ("/tmp", "/var/tmp", os.path.expanduser("~"), "/dev/shm")
    current = here.facts.variable("TMPDIR") or "/tmp"
    return next((f for f in folders if f != current and os.access(f, os.W_OK)), None)


def spare_folder(here: Situation) -> str | None:
    """A folder of the user's own that does not exist yet, or that they can write to."""
    try:
        user = re.sub(r"\W", "_", getpass.getuser())
    except (KeyError, OSError):  # a container's user often has no name
        user = "user"
    parents = (folder for folder in ("/var/tmp", "/tmp") if os.access(folder, os.W_OK))
    return next((f"{parent}/{user}" for parent in parents), None)


VALUES: tuple[Value, ...] = (
    *(other_cxx, other_cc, other_toolkit, whole_toolkit, toolkit_root),
    *(folders_with_headers, folder_with_library, folder_with_link_name, path_without_libcuda),
    *(supported_archs, gpu_archs, cuda_for_arch, path_without_shadows, compilers_libstdcxx),
    *(libaio_prefix, environment_ninja_folder, own_ninja_folder, writable_temp, spare_folder),
)
