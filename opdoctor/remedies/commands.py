"""Values for remedies: the programs and package names to use in this environment."""

from __future__ import annotations

import os
import shutil

from opdoctor.knowledge import cuda, torch_releases
from opdoctor.model import versions
from opdoctor.model.arch import arch_list
from opdoctor.remedies.shell import Words, words
from opdoctor.remedies.situation import Situation, Value

_TORCH_INDEX = "https://download.pytorch.org/whl/"
_OLDEST_CONDA_NVCC = "12.0"


def sudo(here: Situation) -> str:
    host = here.facts.host.value
    return Words("" if host and host.is_root else "sudo ")


def _pip(here: Situation, command: str) -> str | None:
    python = here.facts.python.value
    if python is None:
        return None
    # uv makes environments that have no pip.
    if python.kind == "venv" and "pip" not in (here.facts.packages.value or {"pip": ""}):
        return words("uv", "pip", command, "--python", python.executable)
    return words(python.executable, "-m", "pip", command)


def pip_install(here: Situation) -> str | None:
    return _pip(here, "install")


def pip_check(here: Situation) -> str | None:
    return _pip(here, "check")


def conda(here: Situation) -> str:
    path = here.facts.variable("PATH") or ""
    found = (name for name in ("conda", "mamba", "micromamba") if shutil.which(name, path=path))
    return next(found, "conda")


def conda_install(here: Situation) -> str | None:
    python = here.facts.python.value
    if python is None or python.kind != "conda":
        return None
    return words(conda(here), "install", "-y", "-p", python.prefix, "-c", "conda-forge")


def conda_gxx(here: Situation) -> str:
    host, toolkit = here.facts.host.value, here.facts.toolkit
    package = "gxx_linux-aarch64" if host and host.machine == "aarch64" else "gxx_linux-64"
    limit = toolkit.max_gcc if toolkit and here.facts.on_cuda else None
    return f"{package}={limit}" if limit else package


def _opdoctor(here: Situation, *arguments: str) -> str:
    python = here.facts.python.value
    chosen = ("--python", python.executable) if python and here.request.python else ()
    return words("opdoctor", *arguments, *chosen)


def opdoctor_report(here: Situation) -> str:
    return _opdoctor(here, "report")


def opdoctor_build(here: Situation) -> str:
    request, details = here.request, here.finding.details
    options = {
        "--provider": details.get("provider") if here.facts.deepspeed.value else None,
        "--accelerator": request.accelerator,
        "--arch": arch_list(request.archs),
    }
    given = (word for option, value in options.items() if value for word in (option, value))
    return _opdoctor(here, "build", *details.get("ops", "--all").split(), *given)


def longer_timeout(here: Situation) -> str:
    return str(max(600, round(4 * float(here.finding.details.get("seconds", 0)))))


def higher_open_files(here: Situation) -> str | None:
    limits = here.facts.limits.value
    if limits is None or limits.open_files == limits.open_files_hard:
        return None
    return str(min(limits.open_files_hard or 65536, 65536))


def python_version(here: Situation) -> str | None:
    python = here.facts.python.value
    return versions.major_minor(python.version) if python else None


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


def _torch_build(here: Situation, build: str | None) -> str | None:
    torch = here.facts.torch.value
    if torch is None or not versions.release(torch.version):
        return None
    index = ("--index-url", _TORCH_INDEX + build) if build else ()
    return words(f"torch=={torch.version.partition('+')[0]}", *index)


def _torch_for(here: Situation, builds: list[str]) -> str | None:
    return _torch_build(here, f"cu{builds[-1].replace('.', '')}") if builds else None


def _builds_the_driver_runs(here: Situation) -> list[str]:
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    builds = torch_releases.cuda_builds(torch.version) if torch else []
    if nvidia is None or nvidia.driver_cuda is None:
        return builds
    return [b for b in builds if versions.major(b) <= versions.major(nvidia.driver_cuda)]


def same_torch(here: Situation) -> str | None:
    torch = here.facts.torch.value
    return _torch_build(here, torch.version.partition("+")[2] or None) if torch else None


def torch_for_toolkit(here: Situation) -> str | None:
    nvcc = (here.facts.toolkit and here.facts.toolkit.version) or ""
    builds = [b for b in _builds_the_driver_runs(here) if versions.major(b) == versions.major(nvcc)]
    return _torch_for(here, [nvcc] if nvcc in builds else builds)


def torch_for_driver(here: Situation) -> str | None:
    """The toolkit's own CUDA where possible, so that this fix does not cause a mismatch."""
    fitting = torch_for_toolkit(here) or _torch_for(here, _builds_the_driver_runs(here))
    is_cpu_build = here.finding.id == "torch-cpu-only"
    return fitting or (_torch_build(here, None) if is_cpu_build else None)


def torch_for_gpu(here: Situation) -> str | None:
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    if not (torch and torch.archs and nvidia):
        return None
    builds = [
        build
        for build in _builds_the_driver_runs(here)
        if build != torch.cuda and set(nvidia.capabilities) <= set(cuda.archs_of(build))
    ]
    # Each release's oldest CUDA build is the one that keeps the old GPUs.
    gpu_is_old = min(nvidia.capabilities) < min(torch.archs)
    return _torch_for(here, builds[:1] if gpu_is_old else builds)


def wanted_cuda(here: Situation) -> str:
    """torch's version. Without one, what the toolkit or the driver suggests."""
    torch, nvidia, toolkit = here.facts.torch.value, here.facts.nvidia.value, here.facts.toolkit
    choices = (torch and torch.cuda, toolkit and toolkit.version, nvidia and nvidia.driver_cuda)
    return next((versions.major_minor(choice) for choice in choices if choice), "12.8")


def conda_cuda(here: Situation) -> str | None:
    wanted = wanted_cuda(here)
    return wanted if versions.within(wanted, since=_OLDEST_CONDA_NVCC) else None


def new_toolkit(here: Situation) -> str:
    return os.path.expanduser(f"~/cuda-{wanted_cuda(here)}")


def cuda_target(here: Situation) -> str:
    host = here.facts.host.value
    return "sbsa-linux" if host and host.machine == "aarch64" else "x86_64-linux"


def driver_floor(here: Situation) -> str | None:
    torch, toolkit = here.facts.torch.value, here.facts.toolkit
    wanted = [v for v in (torch and torch.cuda, toolkit and toolkit.version) if v]
    floor = cuda.driver_floor(max(wanted, key=versions.release, default=wanted_cuda(here)))
    return str(floor) if floor else None


VALUES: tuple[Value, ...] = (
    *(sudo, pip_install, pip_check, conda, conda_install, conda_gxx),
    *(opdoctor_report, opdoctor_build, longer_timeout, higher_open_files),
    *(python_version, python_digits, python_prefix, compiler_major, max_gcc),
    *(same_torch, torch_for_toolkit, torch_for_driver, torch_for_gpu),
    *(wanted_cuda, conda_cuda, new_toolkit, cuda_target, driver_floor),
)
