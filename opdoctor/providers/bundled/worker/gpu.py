"""Runs the bundled CUDA libraries on the given devices. With none, it only loads them."""

from __future__ import annotations

import ctypes
import functools
import itertools
from typing import Callable

from ....workers.channel import Channel
from ....workers.gpu_turn import wait_for_turn
from . import abi, reference
from .tensors import DeviceBuffer, SampleTensor, hyper

_STEPS = range(1, reference.STEPS + 1)
# Small, so that a short tensor reuses each pinned buffer several times.
_TILE_BYTES = 16384
_COPY_BACK_LENGTHS = (3, 50021)
# More tensors than one launch takes, from empty to several blocks long.
_FUSED_LENGTHS = (0, 16384, 50021, *range(1, 500, 9))


def _note(devices: list[int]) -> str:
    return "GPU " + ", ".join(map(str, devices)) if devices else ""


def check_copy_back(
    cuda: abi.Library,
    cpu: abi.Library,
    device: int,
    lengths: tuple[int, ...],
    on_step: Callable[[str], None] = lambda step: None,
) -> None:
    """Tests the copy-back on the current device. Raises OpError or WrongResult."""
    produce = ctypes.cast(cpu.function("od_cpu_step_tile"), ctypes.c_void_p)
    on_device = functools.partial(DeviceBuffer, cuda)
    pipeline = ctypes.c_void_p()
    cuda.call("od_copy_back_create", device, _TILE_BYTES, ctypes.byref(pipeline))
    for dtype, length, skew in itertools.product(abi.DTYPES, lengths, (0, 1)):
        on_step("run")
        sample = SampleTensor("adamw", length, dtype, dtype, skew, allocate_copy=on_device)
        for step in _STEPS:
            tensor = sample.tensor_for(step)
            job = abi.CpuJob(tensor, hyper(sample.rule, step), (abi.BEST_VARIANT, 0))
            destination = (tensor.copy, length, tensor.copy_dtype)
            cuda.call("od_copy_back_run", pipeline, produce, ctypes.byref(job), *destination, None)
        on_step("compare")
        sample.verify()
    cuda.call("od_copy_back_destroy", pipeline)


def copy_back(channel: Channel, library: str, kernel: str, devices: list[int]) -> None:
    channel.step("load")
    cuda, cpu = abi.Library(library), abi.Library(kernel)
    if devices:
        channel.step("run")
        wait_for_turn()
    for device in devices:
        on_step = functools.partial(channel.step, activity=f"GPU {device}")
        on_step("run")
        cuda.call("od_device_select", device)
        check_copy_back(cuda, cpu, device, _COPY_BACK_LENGTHS, on_step)
    channel.report(note=_note(devices))


def fused_adam(channel: Channel, library: str, devices: list[int]) -> None:
    channel.step("load")
    cuda = abi.Library(library)
    on_device = functools.partial(DeviceBuffer, cuda)
    if devices:
        channel.step("run")
        wait_for_turn()
    for device, rule in itertools.product(devices, ("adam", "adamw")):
        channel.step("run", f"GPU {device}")
        cuda.call("od_device_select", device)
        formats = itertools.cycle(itertools.product(abi.DTYPES, (None, "fp16", "bf16"), (0, 1)))
        samples = [
            SampleTensor(rule, length, grad_dtype, copy_dtype, skew, on_device)
            for length, (grad_dtype, copy_dtype, skew) in zip(_FUSED_LENGTHS, formats)
        ]
        for step in _STEPS:
            tensors = (abi.Tensor * len(samples))(*(sample.tensor_for(step) for sample in samples))
            cuda.call("od_fused_adam", tensors, len(samples), ctypes.byref(hyper(rule, step)), None)
        channel.step("compare", f"GPU {device}")
        for sample in samples:
            sample.verify()
    channel.report(note=_note(devices))
