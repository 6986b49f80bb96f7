"""Asks the NVIDIA driver, whose calls can hang or crash when a GPU is unwell."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Any

from ...workers.channel import Channel, OpError
from ...workers.gpu_turn import wait_for_turn
from ...workers.mappings import mapped_libraries

_NO_DEVICE = 100
_INTEGRATED, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 18, 75, 76  # of CUdevice_attribute


class _DriverError(Exception):
    pass


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _call(cuda: ctypes.CDLL, function: str, *arguments: Any) -> None:
    status = getattr(cuda, function)(*arguments)
    if status:
        message = ctypes.c_char_p()
        cuda.cuGetErrorString(status, ctypes.byref(message))
        text = _text(message.value or b"no description")
        raise _DriverError(status, f"{function}: CUDA error {status}: {text}")


def _integer(cuda: ctypes.CDLL, function: str, *arguments: Any) -> int:
    value = ctypes.c_int()
    _call(cuda, function, ctypes.byref(value), *arguments)
    return value.value


def _describe_device(cuda: ctypes.CDLL, index: int) -> dict[str, Any]:
    device = _integer(cuda, "cuDeviceGet", index)
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    _call(cuda, "cuDeviceGetName", name, len(name), device)
    _call(cuda, "cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    capability = [
        _integer(cuda, "cuDeviceGetAttribute", attribute, device)
        for attribute in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
    ]
    return {
        "name": _text(name.value),
        "capability": capability,
        "memory": memory.value,
        "integrated": bool(_integer(cuda, "cuDeviceGetAttribute", _INTEGRATED, device)),
    }


def libcuda(channel: Channel, initialise: bool) -> None:
    """Reports the GPUs that a CUDA program would get. It runs in the examined Python."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        channel.report(load_error=str(error))
        return
    channel.report(path=next((p for p in mapped_libraries() if "/libcuda.so" in p), None))
    try:
        channel.report(version=_integer(cuda, "cuDriverGetVersion"))
        if initialise:
            _call(cuda, "cuInit", 0)
            count = _integer(cuda, "cuDeviceGetCount")
            channel.report(gpus=[_describe_device(cuda, index) for index in range(count)])
    except _DriverError as error:
        status, text = error.args
        if status == _NO_DEVICE:
            channel.report(gpus=[])
        else:
            channel.report(error=text)


def pin_memory(channel: Channel, size: int) -> None:
    """Pins host memory as torch does, without the seconds that importing torch takes."""
    channel.step("load")
    wait_for_turn()
    cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    try:
        _call(cuda, "cuInit", 0)
        device = _integer(cuda, "cuDeviceGet", 0)
        _call(cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        _call(cuda, "cuCtxSetCurrent", context)
        channel.step("run")
        _call(cuda, "cuMemHostAlloc", ctypes.byref(memory), ctypes.c_size_t(size), 0)
    except _DriverError as error:
        raise OpError(error.args[1]) from error


def _describe_with_nvml(index: int) -> dict[str, Any]:
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    gpu = {
        "name": _text(pynvml.nvmlDeviceGetName(handle)),
        "uuid": _text(pynvml.nvmlDeviceGetUUID(handle)),
        "capability": pynvml.nvmlDeviceGetCudaComputeCapability(handle),
    }
    with contextlib.suppress(pynvml.NVMLError):  # refused under MIG and unified memory
        gpu["memory"] = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    with contextlib.suppress(pynvml.NVMLError):  # most models have no MIG
        gpu["mig"] = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    return gpu


def nvml(channel: Channel) -> None:
    """Reports every GPU, whatever CUDA_VISIBLE_DEVICES says. It runs in our own Python."""
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return  # without paying for the import
    import pynvml

    try:
        pynvml.nvmlInit()
        channel.report(driver=_text(pynvml.nvmlSystemGetDriverVersion()))
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            no_driver = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
            channel.report(error=f"NVML: {error}", no_driver=no_driver)
        return

    # The count includes GPUs that a cgroup keeps from this job, and GPUs that have failed.
    failed = (
        pynvml.NVML_ERROR_GPU_IS_LOST,
        pynvml.NVML_ERROR_RESET_REQUIRED,
        pynvml.NVML_ERROR_UNKNOWN,
    )
    found: dict[str, list[Any]] = {"gpus": [], "lost": [], "refused": []}
    for index in range(count):
        try:
            found["gpus"].append(_describe_with_nvml(index))
        except pynvml.NVMLError as error:
            found["lost" if error.value in failed else "refused"].append(f"GPU {index}: {error}")
    channel.report(**found)
