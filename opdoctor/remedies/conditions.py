"""The names that a remedy's `when` and `unless` may use."""

from __future__ import annotations

from collections.abc import Callable

from opdoctor.cuda import file_remedies, release_remedies
from opdoctor.model import versions
from opdoctor.model.collective import SETTINGS
from opdoctor.model.facts import GpuState, Host
from opdoctor.model.report import Severity
from opdoctor.model.request import DEEPSPEED_ACCELERATORS, Depth
from opdoctor.providers.deepspeed.releases import refuses_cuda_by_name
from opdoctor.remedies import already_here
from opdoctor.remedies.situation import Situation

Condition = Callable[[Situation], object]

_NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_NO_GPU_FOR_TORCH = (
    *("torch-cpu-only", "accelerator-not-detected", "driver-too-old", "driver-library-mismatch"),
    *("fabric-manager-down", "gpu-unavailable", "gpu-out-of-memory", "kernel-arch-mismatch"),
)
_KINDS_OF_FAULT = (
    "absent",
    "silent",
    "master",
    "interface",
    "ports",
    "gloo",
    "nccl",
    "shared-cache",
)
# Faults in what DeepSpeed's cpu_adam needs, and the bundled one does not.
_NOT_OUR_KERNELS = (
    *("cuda-home-missing", "cuda-version-mismatch", "cuda-header-missing", "cuda-library-missing"),
    *("python-headers-missing", "openmp-missing", "op-build-failed", "op-segfault"),
    *("illegal-instruction", "host-compiler-too-old", "cxx-standard-too-old"),
)


def _host(test: Callable[[Host], object]) -> Condition:
    return lambda here: here.facts.host.value and test(here.facts.host.value)


def _compiler_is(family: str) -> Condition:
    return lambda here: here.facts.compiler.value and here.facts.compiler.value.family == family


def _has_variable(name: str) -> Condition:
    return lambda here: here.facts.variable(name) is not None


def _details_are(**values: str) -> Condition:
    return lambda here: values.items() <= here.finding.details.items()


def _concerns_torchs_cache(here: Situation) -> object:
    return _details_are(cache="torch")(here) or _details_are(step="keep", provider="deepspeed")(
        here
    )


def _prebuilt_for_cuda(here: Situation) -> bool:
    return here.facts.deepspeed.value is not None and here.facts.deepspeed.value.built_for == "cuda"


def _reused_without_rebuild(here: Situation) -> bool:
    details = here.finding.details
    is_reused = details.get("provider") == "deepspeed" and "installed" in details
    return is_reused and here.request.depth in (Depth.DEFAULT, Depth.CHECK)


def _conda(here: Situation) -> bool:
    return here.facts.python.value is not None and here.facts.python.value.kind == "conda"


def _distribution_python(here: Situation) -> bool:
    python = here.facts.python.value
    return python is not None and python.include_dir.startswith("/usr/include/")


def _has_gpu_hardware(here: Situation) -> bool:
    nvidia = here.facts.nvidia.value
    return nvidia is not None and nvidia.state is not GpuState.NO_GPU


def _torch_too_new_for_driver(here: Situation) -> bool:
    torch, nvidia = here.facts.torch.value, here.facts.nvidia.value
    if not (torch and torch.cuda and nvidia and nvidia.driver_cuda):
        return False
    return versions.major(torch.cuda) > versions.major(nvidia.driver_cuda)


def _nvcc_is_wrapper(here: Situation) -> bool:
    toolkit = here.facts.toolkit
    return toolkit is not None and toolkit.root not in (None, toolkit.home)


def _memlock_can_rise(here: Situation) -> bool:
    return here.facts.limits.value is not None and here.facts.limits.value.memlock_hard is None


def _deepspeed_refuses_cuda_by_name(here: Situation) -> bool:
    deepspeed = here.facts.deepspeed.value
    return deepspeed is not None and refuses_cuda_by_name(deepspeed.version)


def _bad_ds_accelerator(here: Situation) -> bool:
    variable = here.facts.variable("DS_ACCELERATOR")
    refused = variable == "cuda" and _deepspeed_refuses_cuda_by_name(here)
    return refused or variable not in (None, *DEEPSPEED_ACCELERATORS)


def _cuda_by_name(here: Situation) -> bool:
    """Or else a value that is no accelerator, of which nobody knows what it meant."""
    return here.facts.variable("DS_ACCELERATOR") == "cuda" or _bad_ds_accelerator(here)


def _same_cuda_major(here: Situation) -> bool:
    torch, toolkit = here.facts.torch.value, here.facts.toolkit
    if not (torch and torch.cuda and toolkit and toolkit.version):
        return False
    return versions.major(torch.cuda) == versions.major(toolkit.version)


def _stops_only_adam(here: Situation) -> bool:
    """So that a job which does without DeepSpeed's Adam would run."""
    finding, ops = here.finding, set(here.finding.details.get("ops", "").split())
    blocked = all(f"deepspeed/{op}" in finding.blocks for op in ops)
    is_stopped = bool(ops) and blocked and finding.severity is Severity.ERROR
    starts = here.facts.deepspeed_import.value and finding.id not in _NO_GPU_FOR_TORCH
    return bool(starts) and is_stopped and ops <= {"cpu_adam", "fused_adam"}


def _bundled_adam_could_stand_in(here: Situation) -> bool:
    finding, python = here.finding, here.facts.python.value
    if python and python.version and not versions.within(python.version, "3.10"):
        return False
    if here.is_log:
        return finding.details.get("ops") == "cpu_adam" and finding.id in _NOT_OUR_KERNELS
    fails_too = finding.id.startswith("op-") and "bundled/cpu_adam" in finding.blocks
    builds = here.facts.compiler_works.value and not fails_too
    return bool(builds) and "deepspeed/cpu_adam" in finding.blocks and _stops_only_adam(here)


def _torchs_cuda_lacks_the_gpus(here: Situation) -> bool:
    version = here.facts.torch.value and here.facts.torch.value.cuda
    return not release_remedies.compiles_for_the_gpus(here, version) if version else False


def _knows_torch(here: Situation) -> bool:
    torch = here.facts.torch.value
    return torch is not None and bool(versions.release(torch.version))


def _has_geforce(here: Situation) -> bool:
    nvidia = here.facts.nvidia.value
    names = [*(gpu.name for gpu in (nvidia.gpus if nvidia else ())), *here.finding.evidence]
    return any("RTX 4" in name for name in names)


def _on_this_machine(condition: Condition) -> Condition:
    return lambda here: not here.is_log and condition(here)


POSSIBLE_IN_A_LOG = ("docker", "container")
CONDITIONS: dict[str, Condition] = {
    "windows": _host(lambda host: host.system == "Windows"),
    "wsl": _host(lambda host: host.wsl),
    "container": _host(lambda host: host.container or host.kubernetes),
    "docker": _host(lambda host: host.container in ("docker", "podman") and not host.kubernetes),
    "apptainer": _host(lambda host: host.container == "apptainer"),
    "kubernetes": _host(lambda host: host.kubernetes),
    "slurm": _host(lambda host: host.slurm),
    "slurm-job": _host(lambda host: host.slurm == "job"),
    "conda": _conda,
    "distribution-python": _distribution_python,
    "gcc": _compiler_is("gcc"),
    "clang": _compiler_is("clang"),
    "cuda": lambda here: here.facts.on_cuda,
    "arch-option": lambda here: here.request.archs,
    "knows-archs": file_remedies.supported_archs,
    "has-gpu-hardware": _has_gpu_hardware,
    "nvcc-is-wrapper": _nvcc_is_wrapper,
    "torch-too-new-for-driver": _torch_too_new_for_driver,
    "torch-import-fails": lambda here: here.facts.torch_import.is_absent,
    "torch-lacks-arch": _details_are(lacking="torch"),
    "binary-lacks-arch": _details_are(lacking="binary"),
    "module-is-for-other-gpus": _details_are(lacking="optional-binary"),
    "gpu-is-refused": lambda here: "refusal" in here.finding.details,
    "a-torch-build-has-the-gpu": release_remedies.cuda_for_gpu,
    "gpu-is-lost": _details_are(gpu="lost"),
    "mig-is-on": _details_are(gpu="mig"),
    "driver-gave-no-answer": _details_are(gpu="silent"),
    "own-cache": _details_are(step="keep", provider="bundled"),
    "torchs-cache": _concerns_torchs_cache,
    "lock-is-held": _details_are(lock="held"),
    "jit-ignores-archs": _details_are(jit="ignores-archs"),
    "importing-deepspeed": _details_are(importing="deepspeed"),
    "deepspeed-op": _details_are(provider="deepspeed"),
    "other-package": _details_are(provider="package"),
    "cached-by-deepspeed": _details_are(provider="deepspeed", installed="cached"),
    "prebuilt-by-deepspeed": _details_are(provider="deepspeed", installed="prebuilt"),
    "prebuilt-for-cuda": _prebuilt_for_cuda,
    "reused-without-rebuild": _reused_without_rebuild,
    "shm-is-full": _details_are(shm="full"),
    "memlock-can-rise": _memlock_can_rise,
    "prefix-has-libaio": _on_this_machine(already_here.libaio_headers),
    "environment-has-ninja": _on_this_machine(already_here.environment_ninja_folder),
    "deepspeed-refuses-cuda-by-name": _deepspeed_refuses_cuda_by_name,
    "bad-DS_ACCELERATOR": _bad_ds_accelerator,
    "log": lambda here: here.is_log,
    "knows-python": lambda here: here.facts.python.value and here.facts.python.value.version,
    "knows-torch": _knows_torch,
    "knows-cuda": lambda here: here.facts.torch.value and here.facts.torch.value.cuda,
    "knows-ops": lambda here: "ops" in here.finding.details,
    "about-numpy": lambda here: any("numpy" in line.lower() for line in here.finding.evidence),
    "geforce": _has_geforce,
    "torchs-cuda-lacks-the-gpus": _torchs_cuda_lacks_the_gpus,
    "same-cuda-major": _same_cuda_major,
    "checking": lambda here: here.request.depth is Depth.CHECK,
    "estimated": _details_are(estimate="yes"),
    "nvme": lambda here: "nvme" in here.finding.details,
    "nvme-is-missing": _details_are(nvme="missing"),
    "stops-only-adam": _stops_only_adam,
    "bundled-adam-could-stand-in": _bundled_adam_could_stand_in,
    **{f"{fault}-fault": _details_are(fault=fault) for fault in _KINDS_OF_FAULT},
    **{f"over-{backend}": _details_are(backend=backend) for backend in ("gloo", "nccl")},
    **{f"passed-with-{setting}": _details_are(worked=setting) for setting in SETTINGS},
    "passed-with-several": lambda here: " " in here.finding.details.get("worked", ""),
    "passed-with-p2p-off-too": lambda here: "no-p2p" in here.finding.details.get("worked", ""),
    "passed-over-gloo": _details_are(gloo="works"),
    "own-optimizer": lambda here: here.request.config and not here.request.config.optimizer,
    "has-nvcc-flags": lambda here: any(_has_variable(name)(here) for name in _NVCC_FLAGS),
    **{f"has-{n}": _has_variable(n) for n in ("LD_PRELOAD", "PYTHONHOME")},
    "cuda-by-name": _cuda_by_name,
}
