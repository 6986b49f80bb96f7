"""CUDA architectures, written as in TORCH_CUDA_ARCH_LIST."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from opdoctor.model import versions

_WRITTEN = re.compile(r"([1-9][0-9]?)\.([0-9])([af]?)(\+PTX)?")
_NVCC_NAME = re.compile(r"(sm|compute)_([1-9][0-9]?)([0-9])([af]?)")

# Jetson's GPUs are outside the rule that code for X.Y runs on every later X.Z.
# Source: DEVICE_REQUIREMENT in torch/cuda/__init__.py of torch 2.14.1.
_THOR = {(10, 1), (11, 0)}  # CUDA 13 gave it a new number
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7), *_THOR}
_JETSON_RUNS_OTHER_CODE_SINCE = "13.2"


@dataclass(frozen=True, order=True)
class Arch:
    """A GPU's compute capability, or a target that code was compiled for."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Arch | None:
        """Parses `8.0`, `9.0a` or `8.6+PTX`."""
        match = _WRITTEN.fullmatch(text)
        return match and cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    @classmethod
    def from_nvcc_name(cls, name: str) -> Arch | None:
        """Parses `sm_80` or `compute_90a`."""
        match = _NVCC_NAME.fullmatch(name)
        return match and cls(int(match[2]), int(match[3]), match[4], match[1] == "compute")

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def code(self) -> str:
        """What follows `sm_` in nvcc's flags."""
        return f"{self.major}{self.minor}{self.suffix}"

    @property
    def base(self) -> Arch:
        return Arch(self.major, self.minor)

    @property
    def is_jetson(self) -> bool:
        return (self.major, self.minor) in _JETSON

    def runs_on(self, gpu: Arch, cuda: str | None = None) -> bool:
        """Whether code for this target, built with that CUDA release, runs on the GPU."""
        if self.base == gpu.base or {(self.major, self.minor), (gpu.major, gpu.minor)} == _THOR:
            return True
        if self.ptx and not self.suffix:
            return self.base <= gpu.base
        if self.suffix == "a" or self.is_jetson:
            return False
        if gpu.is_jetson and not versions.within(cuda or "", _JETSON_RUNS_OTHER_CODE_SINCE):
            return False
        return self.major == gpu.major and self.minor <= gpu.minor


def arch_list(archs: tuple[Arch, ...]) -> str:
    return ";".join(map(str, archs))


def nearest_supported(gpu: Arch, supported: tuple[Arch, ...]) -> Arch:
    """Gives the GPU's own target, or else the newest older one with PTX for the driver."""
    older = [arch for arch in supported if arch <= gpu and not arch.is_jetson]
    return gpu if gpu in supported or not older else replace(max(older), ptx=True)
