"""Test tensors for the bundled optimizers, and the element-by-element check of the result."""

from __future__ import annotations

import ctypes
import functools
from typing import Callable

from ....workers.channel import WrongResult
from . import abi, reference

# Several times fp32's rounding over three steps. Any slip in the formula is far larger.
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = {"weights": 1e-7, "momentum": 5e-8, "squares": 1e-15}
_GUARD = b"\xa5" * 64


def element_bytes(dtype: str) -> int:
    return 4 if dtype == "fp32" else 2


def hyper(rule: str, step: int) -> abi.Hyper:
    constants = (reference.LR, reference.BETA1, reference.BETA2, reference.EPS)
    return abi.Hyper(*constants, reference.WEIGHT_DECAY, step, abi.RULES[rule], grad_scale=1)


class Buffer:
    """Host memory between guard bytes, `skew` elements past a 64-byte boundary."""

    def __init__(self, size: int, skew_bytes: int) -> None:
        self._size = size
        self._memory = ctypes.create_string_buffer(size + skew_bytes + 64 + 2 * len(_GUARD))
        start = ctypes.addressof(self._memory) + len(_GUARD)
        self.address = start + -start % 64 + skew_bytes

    def write(self, data: bytes) -> None:
        guarded = with_guards(data)
        ctypes.memmove(self.address - len(_GUARD), guarded, len(guarded))

    def read_with_guards(self) -> bytes:
        return ctypes.string_at(self.address - len(_GUARD), self._size + 2 * len(_GUARD))


class DeviceBuffer(Buffer):
    """Device memory between guard bytes. It lasts as long as the process."""

    def __init__(self, library: abi.Library, size: int, skew_bytes: int) -> None:
        self._library, self._size = library, size
        memory = ctypes.c_void_p()
        library.call("od_device_alloc", size + skew_bytes + 2 * len(_GUARD), ctypes.byref(memory))
        self.address = (memory.value or 0) + len(_GUARD) + skew_bytes

    def write(self, data: bytes) -> None:
        guarded = with_guards(data)
        self._library.call("od_device_upload", self.address - len(_GUARD), guarded, len(guarded))

    def read_with_guards(self) -> bytes:
        host = ctypes.create_string_buffer(self._size + 2 * len(_GUARD))
        self._library.call("od_device_download", host, self.address - len(_GUARD), len(host))
        return host.raw


Allocator = Callable[[int, int], Buffer]


def with_guards(data: bytes) -> bytes:
    return _GUARD + data + _GUARD


def _repeated(period: bytes, size: int) -> bytes:
    return (period * (size // len(period) + 1))[:size]


@functools.lru_cache(maxsize=None)
def _encoded_gradients(step: int, dtype: str) -> bytes:
    return reference.encode(reference.gradients(step, dtype), dtype)


@functools.lru_cache(maxsize=None)
def _first_wrong(name: str, rule: str, grad_dtype: str, chunk: bytes) -> tuple[int, str] | None:
    """Finds the first wrong element of a period. Equal periods are judged only once."""
    expected = getattr(reference.final_state(rule, grad_dtype), name)
    for at, (got, wanted) in enumerate(zip(reference.decode(chunk, "fp32"), expected)):
        if not abs(got - wanted) <= _ABSOLUTE_TOLERANCE[name] + _RELATIVE_TOLERANCE * abs(wanted):
            return at, f"is {got:.9g}, expected {wanted:.9g}"
    return None


@functools.lru_cache(maxsize=None)
def _rounded(chunk: bytes, dtype: str) -> bytes:
    return reference.encode(reference.decode(chunk, "fp32"), dtype)


def _periods(data: bytes) -> list[bytes]:
    size = 4 * reference.PERIOD
    return [data[at : at + size] for at in range(0, len(data), size)]


class SampleTensor:
    """One tensor with its optimizer state, from the first step to the comparison."""

    def __init__(
        self,
        rule: str,
        length: int,
        grad_dtype: str,
        copy_dtype: str | None,
        skew: int,
        allocate: Allocator = Buffer,
        allocate_copy: Allocator | None = None,
    ) -> None:
        self.rule, self.length = rule, length
        self._grad_dtype, self._copy_dtype = grad_dtype, copy_dtype
        self._state = {name: allocate(4 * length, 4 * skew) for name in reference.State._fields}
        initial = reference.encode(reference.initial_weights(), "fp32")
        for name, buffer in self._state.items():
            buffer.write(_repeated(initial if name == "weights" else b"\0", 4 * length))
        width = element_bytes(grad_dtype)
        self._grads = allocate(width * length, width * skew)
        self._copy = None
        self._current: int | None = None
        if copy_dtype:
            width = element_bytes(copy_dtype)
            self._copy = (allocate_copy or allocate)(width * length, width * skew)
            self._copy.write(b"\xff" * (width * length))

    def __str__(self) -> str:
        copy = f", {self._copy_dtype} copy" if self._copy_dtype else ""
        return f"{self.rule}, {self.length} elements, {self._grad_dtype} gradients{copy}"

    def as_a_models_weights(self) -> SampleTensor:
        """Makes the copy an input too, as in opdoctor.optim."""
        assert self._copy
        assert self._copy_dtype
        rounded = reference.encode(reference.initial_weights(), self._copy_dtype)
        self._copy.write(_repeated(rounded, self.length * element_bytes(self._copy_dtype)))
        self._current = self._copy.address
        return self

    def tensor_for(self, step: int) -> abi.Tensor:
        """Writes that step's gradients and describes the buffers."""
        size = self.length * element_bytes(self._grad_dtype)
        self._grads.write(_repeated(_encoded_gradients(step, self._grad_dtype), size))
        return abi.Tensor(
            **{name: buffer.address for name, buffer in self._state.items()},
            grads=self._grads.address,
            copy=self._copy.address if self._copy else None,
            current=self._current,
            length=self.length,
            grad_dtype=abi.DTYPES[self._grad_dtype],
            copy_dtype=abi.DTYPES[self._copy_dtype or "fp32"],
        )

    def verify(self) -> None:
        """Raises WrongResult unless every element of the weights, state and copy is right."""
        state = {name: self._read(name, buffer) for name, buffer in self._state.items()}
        for name, data in state.items():
            for period, chunk in enumerate(_periods(data)):
                wrong = _first_wrong(name, self.rule, self._grad_dtype, chunk)
                if wrong:
                    at = period * reference.PERIOD + wrong[0]
                    raise WrongResult(f"{name}[{at}] {wrong[1]} ({self})")
        if self._copy and self._copy_dtype:
            dtype = self._copy_dtype
            wanted = b"".join(_rounded(chunk, dtype) for chunk in _periods(state["weights"]))
            self._verify_copy(self._read("copy", self._copy), wanted, dtype)

    def _verify_copy(self, got: bytes, wanted: bytes, dtype: str) -> None:
        if got != wanted:
            at = next(i for i, (a, b) in enumerate(zip(got, wanted)) if a != b)
            at //= element_bytes(dtype)
            found, expected = (reference.decode(data, dtype)[at] for data in (got, wanted))
            raise WrongResult(f"copy[{at}] is {found:.9g}, expected {expected:.9g} ({self})")

    def _read(self, name: str, buffer: Buffer) -> bytes:
        guarded = buffer.read_with_guards()
        data = guarded[len(_GUARD) : -len(_GUARD)]
        if guarded != with_guards(data):
            raise WrongResult(f"memory next to {name} was overwritten ({self})")
        return data
