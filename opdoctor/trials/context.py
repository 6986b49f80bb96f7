"""What every trial of one examination shares."""

from __future__ import annotations

from dataclasses import dataclass

from opdoctor.children.supervisor import Supervisor
from opdoctor.model.facts import DeepSpeed, Facts
from opdoctor.model.request import Depth, Request
from opdoctor.trials.progress import Progress


@dataclass(frozen=True)
class Context:
    supervisor: Supervisor
    facts: Facts
    request: Request
    python: str | None  # None when the examined interpreter cannot run workers
    progress: Progress

    @property
    def devices(self) -> list[int]:
        """The GPUs to run on: the first of each model, since a context costs time and memory."""
        nvidia = self.facts.nvidia.value
        if nvidia is None or self.request.no_device:
            return []
        firsts = {gpu.name: gpu.index for gpu in reversed(nvidia.visible) if gpu.index is not None}
        return sorted(firsts.values())

    @property
    def deepspeed(self) -> DeepSpeed | None:
        return self.request.deepspeed_in(self.facts)

    @property
    def can_import(self) -> bool:
        return self.python is not None and self.request.depth is not Depth.QUICK

    def skip_reason(self, *, needs_cuda: bool = False) -> str | None:
        """Why nothing can be built, or None when it can."""
        host, accelerator = self.facts.host.value, self.facts.accelerator.value
        if needs_cuda and accelerator and accelerator.name != "cuda":
            return "needs CUDA" if accelerator.name == "cpu" else f"untested on {accelerator.name}"
        if self.request.depth is Depth.QUICK:
            return "not tried: --quick"
        if host and host.system != "Linux":
            return "not tried: needs Linux"
        if self.python is None:
            return "not tried: needs Python 3.8"
        return None
