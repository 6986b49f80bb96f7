"""The accelerator that the job will use."""

import os
from pathlib import Path

from opdoctor.files import names_in, text_of
from opdoctor.model.facts import (
    Accelerator,
    Fact,
    Facts,
    GpuState,
    known,
)
from opdoctor.model.request import Request
from opdoctor.model.text import counted

_INTEL_PCI_VENDOR = "0x8086"
_WHY_NO_CUDA = {
    GpuState.NO_GPU: "no GPU was found",
    GpuState.HIDDEN: "CUDA_VISIBLE_DEVICES hides every GPU",
    GpuState.NO_DRIVER: "the NVIDIA GPU has no driver",
    GpuState.DRIVER_ERROR: "the NVIDIA driver does not work",
}


def has_display_device(vendor: str, root: Path = Path("/")) -> bool:
    """Whether the PCI bus has this vendor's GPU, as it does even with no driver."""
    bus = root / "sys/bus/pci/devices"
    return any(
        text_of(bus / slot / "vendor").strip() == vendor
        and text_of(bus / slot / "class").startswith("0x03")
        for slot in names_in(bus)
    )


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


def choose_accelerator(facts: Facts, request: Request, variable: str | None) -> Fact[Accelerator]:
    """Picks the job's accelerator. `variable` is the one, if any, that names it."""
    if request.accelerator:
        name, why = request.accelerator, "--accelerator"
    elif variable:
        name, why = facts.variable(variable) or "", f"${variable}"
    else:
        name, why = _detect(facts)
        return known(Accelerator(name, requested=False), why)
    if name == "cuda" and facts.torch.value and facts.torch.value.hip:
        name, why = "rocm", f"{why} says cuda, which means ROCm for this torch"
    return known(Accelerator(name, requested=True), why)
