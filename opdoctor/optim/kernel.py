"""The CPU kernel, run on torch's own threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from pathlib import Path

import torch

from opdoctor.optim import libraries
from opdoctor.optim.libraries import KernelError
from opdoctor.providers.bundled.worker import abi
from opdoctor.workers.channel import OpError

VARIANT_VARIABLE = "OPDOCTOR_CPU_VARIANT"
DTYPES = {
    torch.float32: abi.DTYPES["fp32"],
    torch.float16: abi.DTYPES["fp16"],
    torch.bfloat16: abi.DTYPES["bf16"],
}


def torchs_function(name: str) -> int | None:
    """Finds a function's address in torch's library, or in one that this has loaded."""
    for path in (Path(torch.__file__).parent / "lib/libtorch_cpu.so", torch._C.__file__):
        with contextlib.suppress(AttributeError, OSError):
            library = ctypes.CDLL(str(path), os.RTLD_NOLOAD)
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


class Kernel:
    def __init__(self, library: abi.Library) -> None:
        self.library, self._team = library, torchs_function("GOMP_parallel")
        wanted, usable = os.environ.get(VARIANT_VARIABLE), library.variants()
        if wanted and wanted not in usable:
            choices = ", ".join(usable)
            raise KernelError(f"{VARIANT_VARIABLE} is {wanted!r}. Unset it, or choose: {choices}.")
        self.variant = wanted or usable[0]

    @property
    def options(self) -> abi.CpuOptions:
        threads = torch.get_num_threads() if self._team else 1
        return abi.CpuOptions(abi.VARIANTS[self.variant], threads, self._team)

    def check_many(self, entries: int, count: int, hyper: abi.Hyper) -> None:
        self._call("od_cpu_check_many", entries, count, ctypes.byref(hyper))

    def step_many(self, entries: int, count: int, hyper: abi.Hyper) -> None:
        self._call("od_cpu_step_many", entries, count, *map(ctypes.byref, (hyper, self.options)))

    def step(self, job: abi.CpuJob) -> None:
        self._call("od_cpu_step", ctypes.byref(job))

    def _call(self, name: str, *arguments: object) -> None:
        try:
            self.library.call(name, *arguments)
        except OpError as error:
            raise ValueError(f"The optimizer's settings or state are wrong: {error}.") from None


@functools.cache
def kernel() -> Kernel:
    """Loads the kernel once. Raises KernelError."""
    return Kernel(libraries.cpu_kernel())
