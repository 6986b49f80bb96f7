"""Moves pieces of weights and gradients to the kernel's buffers, and the new weights back."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opdoctor.model.arch import Arch
from opdoctor.optim import libraries
from opdoctor.optim.kernel import kernel
from opdoctor.optim.libraries import KernelError
from opdoctor.providers.bundled.worker import abi
from opdoctor.providers.bundled.worker.gpu import check_copy_back
from opdoctor.workers.channel import OpError, WrongResult

_CHECKED_LENGTHS = (8201,)  # more than one of the check's tiles, and quick at each start


@dataclass
class Slot:
    weights: Tensor  # bytes
    grads: Tensor
    arrival: Any = None  # a CUDA event


def _shaped(buffer: Tensor, like: Tensor) -> Tensor:
    return buffer.view(like.dtype)[: like.numel()].view(like.shape)


class HostLink:
    """Stages CPU tensors that have gaps, or whose gradient lies in another order."""

    capacity = 1 << 18  # elements

    def __init__(self) -> None:
        with torch.inference_mode(False):  # or they could not be written to outside it
            self._slots = itertools.cycle([Slot(self._buffer(), self._buffer()) for _ in range(2)])

    def _buffer(self) -> Tensor:
        return torch.empty(4 * self.capacity, dtype=torch.uint8, device="cpu")

    def selected(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def fetch(self, weights: Tensor, grads: Tensor) -> Slot:
        slot = next(self._slots)
        _shaped(slot.weights, weights).copy_(weights, non_blocking=True)
        _shaped(slot.grads, grads).copy_(grads, non_blocking=True)
        return slot

    def finish(self, slot: Slot, weights: Tensor, job: abi.CpuJob) -> None:
        kernel().step(job)
        weights.copy_(_shaped(slot.weights, weights), non_blocking=True)


class _CopyBack:
    """csrc/cuda/copy_back.cu, which lasts as long as the process."""

    def __init__(self, device: torch.device, tile_bytes: int) -> None:
        self._library = libraries.copy_back(Arch(*torch.cuda.get_device_capability(device)))
        try:
            check_copy_back(self._library, kernel().library, device.index, _CHECKED_LENGTHS)
        except (OpError, WrongResult) as error:
            raise KernelError(f"The CUDA copy-back fails its check: {error}") from None
        self._pipeline = ctypes.c_void_p()
        self._produce = ctypes.cast(kernel().library.function("od_cpu_step_tile"), ctypes.c_void_p)
        self._call("od_copy_back_create", device.index, tile_bytes, ctypes.byref(self._pipeline))

    def run(self, job: abi.CpuJob, weights: Tensor, stream: int) -> None:
        destination = (weights.data_ptr(), job.tensor.length, job.tensor.copy_dtype)
        producer = (self._produce, ctypes.byref(job))
        self._call("od_copy_back_run", self._pipeline, *producer, *destination, stream)

    def _call(self, name: str, *arguments: object) -> None:
        try:
            self._library.call(name, *arguments)
        except OpError as error:
            raise KernelError(f"The CUDA copy-back failed while {error}") from None


class CudaLink(HostLink):
    """Stages CUDA tensors. Every transfer is ordered on the caller's current stream."""

    capacity = 1 << 21

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_back: _CopyBack | None = None
        self._stream: Any = None
        with torch.cuda.device(device):
            super().__init__()
            try:
                self._copy_back = (
                    None if torch.version.hip else _CopyBack(device, 4 * self.capacity)
                )
            except KernelError as error:
                warnings.warn(f"torch will copy the weights back. {error}", stacklevel=1)

    def _buffer(self) -> Tensor:
        return super()._buffer().pin_memory()

    def selected(self) -> contextlib.AbstractContextManager[object]:
        earlier, self._stream = self._stream, torch.cuda.current_stream(self._device)
        if earlier is not None and earlier != self._stream:  # it may still be reading a slot
            self._stream.wait_stream(earlier)
        return torch.cuda.device(self._device)  # type: ignore[no-any-return]

    def fetch(self, weights: Tensor, grads: Tensor) -> Slot:
        slot = super().fetch(weights, grads)
        slot.arrival = self._stream.record_event()
        return slot

    def finish(self, slot: Slot, weights: Tensor, job: abi.CpuJob) -> None:
        slot.arrival.synchronize()
        if self._copy_back and weights.is_contiguous():
            self._copy_back.run(job, weights, self._stream.cuda_stream)
        else:
            super().finish(slot, weights, job)
