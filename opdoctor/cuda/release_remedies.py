"""Values for remedies: the build of torch, the toolkit and the driver that go together."""

from opdoctor.cuda import tables
from opdoctor.knowledge import torch_releases
from opdoctor.knowledge.distributions import PYTORCH_INDEX
from opdoctor.model import versions
from opdoctor.model.arch import Arch, arch_list
from opdoctor.model.facts import ArchOrigin
from opdoctor.remedies.folders import in_home
from opdoctor.remedies.reinstalling import torch_with_cuda
from opdoctor.remedies.shell import Words, quote
from opdoctor.remedies.situation import Situation

_OLDEST_CONDA_NVCC = "12.0"
_OLDEST_PIP_NVCC = "13.0"  # the wheels for 12 have ptxas alone


def torch_index(version: str) -> str:
    return f"{PYTORCH_INDEX}cu{version.replace('.', '')}"


def _torch_for(here: Situation, version: str | None) -> str | None:
    return torch_with_cuda(here, version) if version else None


def wanted_archs(here: Situation) -> tuple[Arch, ...]:
    target, nvidia = here.facts.target_archs.value, here.facts.nvidia.value
    if target and target.origin in (ArchOrigin.OPTION, ArchOrigin.VARIABLE):
        return target.archs
    return nvidia.capabilities if nvidia else ()


def compiles_for_the_gpus(here: Situation, version: str) -> bool:
    """Whether this CUDA has the wanted architectures, as far as the tables know them."""
    archs = tables.archs_of(version)
    wanted = (arch.base for arch in wanted_archs(here) if tables.toolkits_for(arch))
    return not archs or all(arch in archs for arch in wanted)


def _usable_builds(here: Situation) -> list[str]:
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    published = torch_releases.cuda_builds(torch.version) if torch else []
    builds = [build for build in published if compiles_for_the_gpus(here, build)]
    if nvidia is None or nvidia.driver_cuda is None:
        return builds
    return [b for b in builds if versions.major(b) <= versions.major(nvidia.driver_cuda)]


def cuda_for_toolkit(here: Situation) -> str | None:
    nvcc = (here.facts.toolkit and here.facts.toolkit.version) or ""
    builds = [b for b in _usable_builds(here) if versions.major(b) == versions.major(nvcc)]
    return nvcc if nvcc in builds else next(reversed(builds), None)


def torch_for_toolkit(here: Situation) -> str | None:
    return _torch_for(here, cuda_for_toolkit(here))


def cuda_for_driver(here: Situation) -> str | None:
    """Picks a CUDA build of torch for the driver. It prefers the toolkit's own version."""
    return cuda_for_toolkit(here) or next(reversed(_usable_builds(here)), None)


def torch_for_driver(here: Situation) -> str | None:
    is_cpu_build = here.finding.id == "torch-cpu-only"
    fitting = _torch_for(here, cuda_for_driver(here))
    return fitting or (torch_with_cuda(here, None) if is_cpu_build else None)


def cuda_for_gpu(here: Situation) -> str | None:
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    if not (torch and torch.archs and nvidia):
        return None
    builds = [
        build
        for build in _usable_builds(here)
        if build != torch.cuda and set(nvidia.capabilities) <= set(tables.archs_of(build))
    ]
    # Each release's oldest CUDA build is the one that keeps the old GPUs.
    gpu_is_old = min(nvidia.capabilities) < min(torch.archs)
    return builds[0 if gpu_is_old else -1] if builds else None


def torch_for_gpu(here: Situation) -> str | None:
    return _torch_for(here, cuda_for_gpu(here))


def other_torch_build(here: Situation) -> str | None:
    torch = here.facts.torch.value
    builds = _usable_builds(here) if torch and torch.cuda else []
    return _torch_for(here, next((b for b in reversed(builds) if torch and b != torch.cuda), None))


def wanted_cuda(here: Situation) -> str:
    """Gives torch's CUDA version, or else what the toolkit or the driver suggests."""
    torch, nvidia, toolkit = here.facts.torch.value, here.facts.nvidia.value, here.facts.toolkit
    by_driver = nvidia and nvidia.driver_cuda and tables.toolkit_release_for(nvidia.driver_cuda)
    choices = (torch and torch.cuda, toolkit and toolkit.version, by_driver)
    return next((versions.major_minor(choice) for choice in choices if choice), "12.8")


def conda_cuda(here: Situation) -> str | None:
    wanted = wanted_cuda(here)
    return wanted if versions.within(wanted, since=_OLDEST_CONDA_NVCC) else None


def new_toolkit(here: Situation) -> str:
    return in_home(here, f"cuda-{wanted_cuda(here)}")


def cuda_target(here: Situation) -> str:
    host = here.facts.host.value
    return "sbsa-linux" if host and host.machine == "aarch64" else "x86_64-linux"


def driver_floor(here: Situation) -> str | None:
    torch, toolkit = here.facts.torch.value, here.facts.toolkit
    wanted = [v for v in (torch and torch.cuda, toolkit and toolkit.version) if v]
    floor = tables.driver_floor(max(wanted, key=versions.release, default=wanted_cuda(here)))
    return str(floor) if floor else None


def pip_toolkit(here: Situation) -> str | None:
    """Names the nvcc wheels at torch's own pin, so that installing them leaves torch alone."""
    pin = (here.facts.packages.value or {}).get("cuda-toolkit", "")
    fits = versions.within(pin, _OLDEST_PIP_NVCC) and versions.major_minor(pin) == wanted_cuda(here)
    return f"cuda-toolkit[nvcc,cccl,profiler]=={pin}" if fits else None


def _known_archs(here: Situation) -> str | None:
    target = here.facts.target_archs.value
    return arch_list(target.archs) if target and target.origin is not ArchOrigin.DEFAULT else None


def likely_archs(here: Situation) -> str:
    return _known_archs(here) or "8.0;9.0"


def arch_variable(here: Situation) -> str:
    archs = _known_archs(here)
    return Words(f"TORCH_CUDA_ARCH_LIST={quote(archs)} " if archs else "")
