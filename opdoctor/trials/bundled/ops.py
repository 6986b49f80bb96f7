"""The bundled ops and their parts."""

from __future__ import annotations

from dataclasses import dataclass

from opdoctor.model.trial import Need

_CPU = frozenset({Need.PYTHON, Need.COMPILER, Need.OPENMP})
_CUDA = frozenset(
    {Need.PYTHON, Need.COMPILER, Need.CUDA_ACCELERATOR, Need.NVCC, Need.TARGET_ARCHS, Need.DEVICE}
)
_AIO = frozenset({Need.PYTHON, Need.COMPILER, Need.LIBAIO})


@dataclass(frozen=True)
class BundledPart:
    op: str
    name: str
    library: str  # the CPU optimizers share one
    task: str  # in opdoctor/workers
    needs: frozenset[Need]
    rules: tuple[str, ...] = ()
    only_on_cuda: bool = False  # elsewhere the op is whole without it

    @property
    def is_cuda(self) -> bool:
        return Need.NVCC in self.needs

    @property
    def label(self) -> str:
        return self.op if self.name == "kernel" else f"{self.op}.{self.name}"


def _cpu_optimizer(op: str, *rules: str) -> BundledPart:
    return BundledPart(op, "kernel", "cpu_optimizers", "bundled_cpu.optimizer", _CPU, rules)


PARTS = (
    _cpu_optimizer("cpu_adam", "adam", "adamw"),
    BundledPart(
        "cpu_adam", "copy_back", "copy_back", "bundled_cuda.copy_back", _CUDA, only_on_cuda=True
    ),
    _cpu_optimizer("cpu_adagrad", "adagrad"),
    _cpu_optimizer("cpu_lion", "lion"),
    BundledPart("fused_adam", "kernel", "fused_adam", "bundled_cuda.fused_adam", _CUDA),
    BundledPart("async_io", "kernel", "async_io", "bundled_aio.round_trip", _AIO),
)
NAMES = tuple(dict.fromkeys(part.op for part in PARTS))
