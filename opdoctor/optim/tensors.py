"""Which tensors the kernel can take, and how they lie in memory."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterator

import torch
from torch import Tensor

from opdoctor.optim.kernel import DTYPES

Order = tuple[int, ...]  # of the dimensions, from the outermost in memory

_HUGE_PAGE = 2 << 20


def is_on_gpu(tensor: Tensor) -> bool:
    return bool(tensor.is_cuda)


def order_of(tensor: Tensor) -> Order:
    plain = range(tensor.dim())
    return tuple(
        plain if tensor.is_contiguous() else sorted(plain, key=tensor.stride, reverse=True)
    )


def is_dense(tensor: Tensor, order: Order) -> bool:
    if tensor.is_neg():  # its memory holds the opposite of its values
        return False
    is_plain = order == tuple(range(len(order)))
    return bool((tensor if is_plain else tensor.permute(order)).is_contiguous())


def _extent(tensor: Tensor) -> int:
    """Gives where a tensor ends, in bytes from the start of its storage."""
    if tensor.is_contiguous():
        return int((tensor.storage_offset() + tensor.numel()) * tensor.element_size())
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int((tensor.storage_offset() + last + 1) * tensor.element_size())


def lacks_storage(tensor: Tensor) -> bool:
    return bool(tensor.numel() and _extent(tensor) > tensor.untyped_storage().nbytes())


def is_read_only(tensor: Tensor) -> bool:
    """Whether its memory is read-only. A system call tells that where a store would crash."""
    if not tensor.is_cpu or tensor.untyped_storage().resizable() or not tensor.numel():
        return False
    first_byte = (ctypes.c_char * 1).from_address(tensor.data_ptr())
    reader, writer = os.pipe()
    try:
        os.write(writer, first_byte)
        os.readv(reader, [first_byte])
    except OSError:
        return True
    finally:
        os.close(reader)
        os.close(writer)
    return False


def spanned(tensor: Tensor) -> range:
    """The addresses from its first element to the end of its last."""
    length = _extent(tensor) - tensor.storage_offset() * tensor.element_size()
    return range(tensor.data_ptr(), tensor.data_ptr() + length) if tensor.numel() else range(0)


def check_readable(tensor: object, name: str) -> None:
    """Raises TypeError or ValueError unless its elements are really where it says."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}. It must be a tensor.")
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f"{name} has no shape yet. Run a batch through the lazy module first.")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        kind = type(tensor).__name__
        raise TypeError(f"{name} is a {kind}. Pass its plain local tensor, or use torch.optim.")
    if tensor.layout is not torch.strided or tensor.is_nested:
        advice = "Make it dense (sparse=False for an embedding), or use torch.optim.SparseAdam"
        raise TypeError(f"{name} is {'nested' if tensor.is_nested else tensor.layout}. {advice}.")
    if not (tensor.is_cpu or is_on_gpu(tensor)):
        raise ValueError(f"{name} is on {tensor.device}. Move it to the CPU or a CUDA device.")
    if tensor.dtype not in (*DTYPES, torch.float64):
        raise wrong_dtype(tensor, name)
    if lacks_storage(tensor):
        raise ValueError(f"{name} has had its storage freed or shrunk. Gather it before the step.")


def wrong_dtype(tensor: Tensor, name: str) -> TypeError:
    advice = "Convert it to float32, bfloat16 or float16, or use torch.optim"
    return TypeError(f"{name} is {tensor.dtype}. {advice}.")


def check_steppable(tensor: Tensor, name: str) -> None:
    check_readable(tensor, name)
    if tensor.dtype not in DTYPES:
        raise wrong_dtype(tensor, name)
    if tensor.data_ptr() % tensor.element_size():
        raise ValueError(f"{name} is not aligned for its dtype. Use a clone() of it.")


def repeats_elements(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _prefer_huge_pages(tensor: Tensor) -> None:
    """Asks for huge pages. With small ones, a step spends much time translating them."""
    start = tensor.data_ptr() + -tensor.data_ptr() % _HUGE_PAGE
    length = (tensor.data_ptr() + 4 * tensor.numel() - start) // _HUGE_PAGE * _HUGE_PAGE
    if length > 0:
        with contextlib.suppress(AttributeError):
            advise = ctypes.CDLL(None).madvise
            advise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


def host_floats_like(param: Tensor) -> Tensor:
    """Makes uninitialised floats in the parameter's order, so both can be swept flat."""
    strides, step = [0] * param.dim(), 1
    for dimension in reversed(order_of(param)):
        strides[dimension], step = step, step * max(1, param.shape[dimension])
    floats = torch.empty_strided(param.shape, strides, dtype=torch.float32, device="cpu")
    _prefer_huge_pages(floats)
    return floats


def pieces(tensor: Tensor, most: int) -> Iterator[Tensor]:
    """Views of at most that many elements, which follow one another in row-major order."""
    if tensor.numel() <= most:
        yield tensor
    elif rows := most // (tensor.numel() // len(tensor)):
        yield from (tensor[start : start + rows] for start in range(0, len(tensor), rows))
    else:
        for index in range(len(tensor)):
            yield from pieces(tensor[index], most)
