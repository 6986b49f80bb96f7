"""Values for remedies on a machine that is known only from its log."""

from __future__ import annotations

from dataclasses import replace

from opdoctor.cuda import release_remedies, tables
from opdoctor.knowledge import torch_releases
from opdoctor.model import versions
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Facts, Host, Python, known
from opdoctor.providers.deepspeed import releases
from opdoctor.remedies.shell import HOME, Words, words
from opdoctor.remedies.situation import NoSafeCommand, Situation, Value


def with_defaults(facts: Facts) -> Facts:
    """So that a command can be written where the log names no interpreter."""
    host = facts.host.value or Host("Linux", "", "", "")
    python = facts.python.value or Python("python", "", "", "system", "/usr/include/")
    return replace(
        facts,
        host=known(replace(host, machine="x86_64"), "assumed"),
        python=known(python, "assumed"),
    )


def cache_root(here: Situation) -> str:
    """Only a folder of torch's own naming, since it goes into commands that delete."""
    path = here.finding.details.get("cache_root", "")
    is_torchs = "/torch_extensions/" in f"{path}/" and path.startswith("/") and ".." not in path
    return path if is_torchs else Words('"${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions}"')


def op_cache_folders(here: Situation) -> str | None:
    root, ops = cache_root(here), here.finding.details.get("ops", "").split()
    return None if isinstance(root, Words) else words(*(f"{root}/{op}" for op in ops)) or None


def spare_folder(here: Situation) -> str:
    return "/tmp/$USER"


def spare_cache(here: Situation) -> str:
    return f"{spare_folder(here)}/torch_extensions"


def clean_cache(here: Situation) -> str:
    return f"{HOME}/.cache/torch_extensions-clean"


def tools_prefix(here: Situation) -> str:
    return f"{HOME}/.local/opt/{here.finding.id.partition('-')[0]}"


def wanted_cuda(here: Situation) -> str | None:
    torch = here.facts.torch.value
    return torch.cuda if torch else None


def conda_cuda(here: Situation) -> str | None:
    return release_remedies.conda_cuda(here) if wanted_cuda(here) else None


def driver_floor(here: Situation) -> str | None:
    return release_remedies.driver_floor(here) if wanted_cuda(here) else None


def new_toolkit(here: Situation) -> str:
    return f"{HOME}/cuda-{wanted_cuda(here)}"


def usual_toolkit(here: Situation) -> str:
    return f"/usr/local/cuda-{wanted}" if (wanted := wanted_cuda(here)) else "/usr/local/cuda"


def site_packages(here: Situation) -> str | None:
    python = here.facts.python.value
    return python.site_dirs[0] if python and python.site_dirs and python.kind != "conda" else None


def _refused_arch(here: Situation) -> Arch | None:
    arch = Arch.from_nvcc_name(here.finding.details.get("arch", ""))
    return arch and arch.base


def cuda_for_arch(here: Situation) -> str:
    arch = _refused_arch(here)
    return (arch and tables.toolkits_for(arch)) or "of a release that knows this GPU"


def older_arch(here: Situation) -> str | None:
    """Only for a GPU that is too new: no PTX helps one that nvcc has dropped."""
    arch = _refused_arch(here)
    older = [usual for usual in tables.default_archs() if arch and usual < arch]
    return f"{older[0]}+PTX" if older else None


def torch_for_toolkit(here: Situation) -> str | None:
    """With torch's version unknown there is no command: pip would take another release."""
    torch, nvcc = here.facts.torch.value, (here.facts.toolkit and here.facts.toolkit.version) or ""
    builds = [
        b for b in torch_releases.all_cuda_builds() if versions.major(b) == versions.major(nvcc)
    ]
    if (torch and versions.release(torch.version)) or not builds:
        return release_remedies.torch_for_toolkit(here)
    older = [build for build in builds if versions.release(build) <= versions.release(nvcc)]
    index = release_remedies.torch_index((older or builds[:1])[-1])
    raise NoSafeCommand(f"If your torch came from pip, install the same version from {index}")


def build_variables(here: Situation) -> str:
    ops = here.finding.details.get("ops", "cpu_adam").split()
    return words(*(f"{releases.build_variable(op)}=1" for op in ops))


def being_installed(here: Situation) -> str:
    """As the installer was asked for it. Anything but a name from an index is left to the user."""
    return here.finding.details.get("requested") or Words("...")


def library(here: Situation) -> str:
    return here.finding.details.get("library", "the library")


def module(here: Situation) -> str | None:
    return here.finding.details.get("module", "").partition(".")[0] or None


def ssh_host(here: Situation) -> str:
    return here.finding.details.get("ssh_host", "HOST")


VALUES: tuple[Value, ...] = (
    *(cache_root, op_cache_folders, spare_folder, spare_cache, clean_cache, tools_prefix),
    *(wanted_cuda, conda_cuda, driver_floor, new_toolkit, usual_toolkit, site_packages),
    *(cuda_for_arch, older_arch, torch_for_toolkit, build_variables),
    *(being_installed, library, module, ssh_host),
)
