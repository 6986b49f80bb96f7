"""csrc/opdoctor.h for ctypes."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_int32, c_int64, c_void_p
from typing import Any

from ....workers.channel import OpError

DTYPES = {"fp32": 0, "fp16": 1, "bf16": 2}
RULES = {"adam": 0, "adamw": 1, "adagrad": 2, "lion": 3}
VARIANTS = {"avx512": 2, "avx2": 1, "neon": 3, "scalar": 0}
BEST_VARIANT = -1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("grads", c_void_p),
        ("momentum", c_void_p),
        ("squares", c_void_p),
        ("copy", c_void_p),
        ("length", c_int64),
        ("grad_dtype", c_int32),
        ("copy_dtype", c_int32),
        ("max_squares", c_void_p),
        ("current", c_void_p),
    )


class Hyper(ctypes.Structure):
    _fields_ = (
        ("lr", c_double),
        ("beta1", c_double),
        ("beta2", c_double),
        ("eps", c_double),
        ("weight_decay", c_double),
        ("step", c_int64),
        ("rule", c_int32),
        ("grad_scale", c_double),
        ("lr_decay", c_double),
    )


class CpuOptions(ctypes.Structure):
    _fields_ = (("variant", c_int32), ("threads", c_int32), ("team", c_void_p))


class CpuJob(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("hyper", Hyper), ("options", CpuOptions))


class CpuEntry(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("steps", c_void_p))


_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "od_cpu_has_variant": (c_int32,),
    "od_cpu_step": (c_void_p,),
    "od_cpu_check_many": (c_void_p, c_int64, c_void_p),
    "od_cpu_step_many": (c_void_p, c_int64, c_void_p, c_void_p),
    "od_copy_back_create": (c_int32, c_int64, c_void_p),
    "od_copy_back_run": (c_void_p, c_void_p, c_void_p, c_void_p, c_int64, c_int32, c_void_p),
    "od_copy_back_destroy": (c_void_p,),
    "od_fused_adam": (c_void_p, c_int32, c_void_p, c_void_p),
    "od_device_select": (c_int32,),
    "od_device_alloc": (c_int64, c_void_p),
    "od_device_free": (c_void_p,),
    "od_device_upload": (c_void_p, c_void_p, c_int64),
    "od_device_download": (c_void_p, c_void_p, c_int64),
    "od_aio_transfer": (c_int32, c_void_p, c_int64, c_int64, c_int32, c_int32),
}


class Library:
    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
            self._library.od_last_error.restype = ctypes.c_char_p
        except (OSError, AttributeError) as error:
            raise OpError(str(error)) from error

    def function(self, name: str) -> Any:
        function = getattr(self._library, name)
        function.argtypes = _ARGUMENTS.get(name)
        return function

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a function that returns an od_status."""
        if self.function(name)(*arguments) != 0:
            raise OpError(self._library.od_last_error().decode(errors="replace"))

    def variants(self) -> list[str]:
        """The CPU variants that can run here, fastest first."""
        has_variant = self.function("od_cpu_has_variant")
        return [name for name, variant in VARIANTS.items() if has_variant(variant)]
