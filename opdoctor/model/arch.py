"""CUDA architectures, written as in TORCH_CUDA_ARCH_LIST."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

_WRITTEN = re.compile(r"([1-9][0-9]?)\.([0-9])([af]?)(\+PTX)?")
_NVCC_NAME = re.compile(r"(sm|compute)_([1-9][0-9]?)([0-9])([af]?)")


@dataclass(frozen=True, order=True)
class Arch:
    """A GPU's compute capability, or a target that code was compiled for."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Arch | None:
        """From `8.0`, `9.0a` or `8.6+PTX`."""
        match = _WRITTEN.fullmatch(text)
        return match and cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    @classmethod
    def from_nvcc_name(cls, name: str) -> Arch | None:
        """From `sm_80` or `compute_90a`."""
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

    def runs_on(self, gpu: Arch) -> bool:
        if self.suffix == "a":
            return self.base == gpu.base
        if self.ptx and not self.suffix:
            return self.base <= gpu.base
        return self.major == gpu.major and self.minor <= gpu.minor


def arch_list(archs: tuple[Arch, ...]) -> str:
    return ";".join(map(str, archs))


def nearest_supported(gpu: Arch, supported: tuple[Arch, ...]) -> Arch:
    """For a GPU newer than the nvcc: the newest older target, with PTX for the driver."""
    older = [arch for arch in supported if arch <= gpu]
    return gpu if gpu in supported or not older else replace(max(older), ptx=True)
