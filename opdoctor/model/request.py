"""What the user asked for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from opdoctor.model.arch import Arch
from opdoctor.model.trial import Provider

# What DS_ACCELERATOR accepts, over all releases.
DEEPSPEED_ACCELERATORS = (
    *("cpu", "cuda", "xpu", "xpu.external", "npu", "mps", "hpu", "mlu", "sdaa", "supa", "klxpu"),
)


class Depth(Enum):
    QUICK = "quick"
    DEFAULT = "default"
    DEEP = "deep"
    BUILD = "build"


@dataclass(frozen=True)
class Request:
    depth: Depth = Depth.DEFAULT
    ops: tuple[str, ...] = ()  # empty: every op is examined, and the usual ones are needed
    provider: Provider | None = None
    packages: tuple[str, ...] = ()
    accelerator: str | None = None
    archs: tuple[Arch, ...] = ()
    no_device: bool = False
    python: str | None = None
    timeout: float | None = None

    def time_for(self, default: float) -> float:
        return default if self.timeout is None else self.timeout
