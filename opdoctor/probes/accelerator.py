"""The accelerator that the job will use, and the GPU architectures to build for."""

from __future__ import annotations

import os
from dataclasses import replace

from opdoctor.cuda import tables
from opdoctor.cuda.driver import has_display_device
from opdoctor.model.arch import Arch, nearest_supported
from opdoctor.model.facts import (
    Accelerator,
    ArchOrigin,
    Fact,
    Facts,
    GpuState,
    TargetArchs,
    absent,
    known,
    unknown,
)
from opdoctor.model.request import DEEPSPEED_ACCELERATORS, Request
from opdoctor.model.text import counted

_INTEL_PCI_VENDOR = "0x8086"
_WHY_NO_CUDA = {
    GpuState.NO_GPU: "no GPU was found",
    GpuState.HIDDEN: "CUDA_VISIBLE_DEVICES hides every GPU",
    GpuState.NO_DRIVER: "the NVIDIA GPU has no driver",
    GpuState.DRIVER_ERROR: "the NVIDIA driver does not work",
}


def _detect(facts: Facts) -> tuple[str, str]:
    host, torch, nvidia = facts.host.value, facts.torch.value, facts.nvidia.value
    if host and host.system == "Darwin" and host.machine == "arm64":
        return "mps", "this is Apple silicon"
    if nvidia and nvidia.state is GpuState.READY:
        if torch and not torch.cuda:
            return "cpu", "there is an NVIDIA GPU, but this torch has no CUDA"
        return "cuda", f"{counted(len(nvidia.visible), 'NVIDIA GPU')} visible"
    if os.path.exists("/dev/kfd") and (torch is None or torch.hip):
        return "rocm", "an AMD GPU is present (/dev/kfd)"
    if torch and torch.xpu and has_display_device(_INTEL_PCI_VENDOR):
        return "xpu", "an Intel GPU is present, and torch is an XPU build"
    if nvidia is None:
        return "cpu", "the GPUs could not be examined"
    if nvidia.state is GpuState.NO_GPU and host and host.slurm == "login":
        return "cpu", "this Slurm login node has no GPU"
    return "cpu", _WHY_NO_CUDA[nvidia.state]


def choose_accelerator(facts: Facts, request: Request) -> Fact[Accelerator]:
    variable = facts.variable("DS_ACCELERATOR")
    if request.accelerator:
        name, why = request.accelerator, "--accelerator"
    elif variable in DEEPSPEED_ACCELERATORS:
        name, why = variable, "$DS_ACCELERATOR"
    else:
        name, why = _detect(facts)
        return known(Accelerator(name, requested=False), why)
    if name == "cuda" and facts.torch.value and facts.torch.value.hip:
        name, why = "rocm", f"{why} says cuda, which means ROCm for this torch"
    return known(Accelerator(name, requested=True), why)


def choose_archs(facts: Facts, request: Request) -> Fact[TargetArchs]:
    def chosen(archs: tuple[Arch, ...], origin: ArchOrigin) -> Fact[TargetArchs]:
        return known(TargetArchs(archs, origin), origin.value)

    if request.archs:
        return chosen(request.archs, ArchOrigin.OPTION)
    variable = facts.variable("TORCH_CUDA_ARCH_LIST")
    if variable and variable != "native":
        try:
            return chosen(tables.parse_arch_list(variable), ArchOrigin.VARIABLE)
        except ValueError as error:
            return absent(f"TORCH_CUDA_ARCH_LIST cannot be read: {error}")

    supported = facts.toolkit.archs if facts.toolkit else ()
    if facts.nvidia.value and (gpus := facts.nvidia.value.capabilities):
        archs = {nearest_supported(gpu, supported) for gpu in gpus}
        return chosen(tuple(sorted(archs)), ArchOrigin.GPUS)
    defaults = [arch for arch in tables.default_archs() if arch in supported] or supported[-1:]
    if not defaults:
        return unknown("there is no GPU, and no nvcc that lists its architectures")
    return chosen((*defaults[:-1], replace(defaults[-1], ptx=True)), ArchOrigin.DEFAULT)
