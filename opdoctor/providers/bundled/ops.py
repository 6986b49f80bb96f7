"""The bundled ops and their parts."""

from dataclasses import dataclass

from opdoctor.model.facts import Facts
from opdoctor.model.trial import Requirement

_CPU = frozenset({Requirement.PYTHON, Requirement.COMPILER, Requirement.OPENMP})
_CUDA = frozenset(
    Requirement[name]
    for name in "PYTHON COMPILER CUDA_ACCELERATOR NVCC ARCH_LIST TARGET_ARCHS DEVICE".split()
)
_AIO = frozenset({Requirement.PYTHON, Requirement.COMPILER, Requirement.LIBAIO})


@dataclass(frozen=True)
class BundledPart:
    op: str
    name: str
    library: str  # the CPU optimizers share one
    task: str  # in worker/
    requires: frozenset[Requirement]
    rules: tuple[str, ...] = ()
    only_on_cuda: bool = False  # elsewhere the op is whole without it

    @property
    def is_cuda(self) -> bool:
        return Requirement.NVCC in self.requires

    @property
    def label(self) -> str:
        return self.op if self.name == "kernel" else f"{self.op}.{self.name}"


def _cpu_optimizer(op: str, *rules: str) -> BundledPart:
    return BundledPart(op, "kernel", "cpu_optimizers", "cpu.optimizer", _CPU, rules)


PARTS = (
    _cpu_optimizer("cpu_adam", "adam", "adamw"),
    BundledPart(
        "cpu_adam",
        "copy_back",
        "copy_back",
        "gpu.copy_back",
        _CUDA,
        only_on_cuda=True,
    ),
    _cpu_optimizer("cpu_adagrad", "adagrad"),
    _cpu_optimizer("cpu_lion", "lion"),
    BundledPart("fused_adam", "kernel", "fused_adam", "gpu.fused_adam", _CUDA),
    BundledPart("async_io", "kernel", "async_io", "aio.round_trip", _AIO),
)
NAMES = tuple(dict.fromkeys(part.op for part in PARTS))


def usual_ops(facts: Facts) -> tuple[str, ...]:
    return ("cpu_adam", "fused_adam") if facts.on_cuda else ("cpu_adam",)
