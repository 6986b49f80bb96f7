"""Chooses the GPU architectures to build for."""

from dataclasses import replace

from opdoctor.cuda import tables
from opdoctor.model.arch import Arch, nearest_supported
from opdoctor.model.facts import ArchOrigin, Fact, Facts, TargetArchs, absent, known, unknown
from opdoctor.model.request import Request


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
