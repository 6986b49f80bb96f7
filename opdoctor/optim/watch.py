"""Where tensors are and how they lie, taken quickly enough to be compared before every step."""

from __future__ import annotations

import ctypes
import functools
from array import array
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from operator import attrgetter
from typing import Any

from torch import Tensor

from opdoctor.optim.kernel import kernel, torchs_function


def _room(tensor: Tensor) -> int:
    """Gives each storage's size. One that was freed can come back smaller in its place."""
    return int(tensor.untyped_storage().nbytes())


_QUERIES = (attrgetter("dtype"), attrgetter("device"), Tensor.size, Tensor.stride, _room)


@functools.cache
def _describe() -> Callable[..., int] | None:
    """Describes tensors through torch's C API, which is several times faster than Python."""
    capsule = getattr(Tensor, "__dlpack_c_exchange_api__", None)
    # PYFUNCTYPE keeps the interpreter's lock, and raises what the function has set.
    opened = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    try:
        exchange = opened(capsule, b"dlpack_exchange_api")
    except ValueError:
        return None
    if (storage_size := torchs_function("aoti_torch_get_storage_size")) is None:
        return None
    function = ctypes.cast(kernel().library.function("od_describe"), c_void_p).value
    types: list[Any] = [*[c_void_p] * 3, py_object, c_int64, *[c_void_p] * 4]
    describe = ctypes.PYFUNCTYPE(c_int, *types)(function or 0)
    return functools.partial(describe, exchange, ctypes.pythonapi.PyList_GetItem, storage_size)


class Watch:
    """Compares lists of tensors with one that has been checked. It holds none of them."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._count = len(tensors)
        self._hints = array("Q", (tensor.untyped_storage()._cdata for tensor in tensors))
        self.addresses, self._layouts = self._snapshot(tensors)

    def _snapshot(self, tensors: list[Tensor]) -> tuple[array[int], object]:
        if describe := _describe():
            # Through Tensor's own descriptor, which refuses any other object.
            records = array("Q", list(map(Tensor._cdata.__get__, tensors)))
            addresses, layouts = (array("Q", bytes(8 * self._count)) for _ in range(2))
            buffers = (each.buffer_info()[0] for each in (records, self._hints, addresses, layouts))
            if describe(tensors, self._count, *buffers) == 0:
                return addresses, layouts
        addresses = array("Q", map(Tensor.data_ptr, tensors))
        return addresses, [list(map(query, tensors)) for query in _QUERIES]

    def locate(self, tensors: list[Tensor]) -> array[int] | None:
        """Their addresses, if each has the dtype, device, shape, strides and room that it had."""
        if len(tensors) != self._count:
            return None
        try:
            addresses, layouts = self._snapshot(tensors)
        except (BufferError, RuntimeError, TypeError):  # one is no tensor with plain memory
            return None
        return addresses if layouts == self._layouts else None
