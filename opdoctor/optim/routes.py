"""Checks every tensor before every step, and says how the kernel is to reach it.

A pointer that is wrong would crash the interpreter, and a full check takes longer than a small
tensor's step. So the outcome is remembered under all that it depended on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter, contains, itemgetter
from typing import Any, Literal

import torch
from torch import Tensor

from opdoctor.optim import state as states
from opdoctor.optim import tensors
from opdoctor.optim.kernel import DTYPES
from opdoctor.optim.state import MASTER, STEP, Moments, State
from opdoctor.workers import abi

# An od_cpu_entry with no gradient yet, or else the tensor has to go through a buffer.
Route = bytes | Literal["staged"]
STAGED: Literal["staged"] = "staged"

_size, _dtype, _is_cpu, _version = map(attrgetter, ("nbytes", "dtype", "is_cpu", "_version"))
_KEPT_QUERIES = (Tensor.data_ptr, _size, Tensor.stride)
# A gradient is allocated anew for each step, so its address tells nothing.
_GRAD_QUERIES = (type, _dtype, _is_cpu, Tensor.size, Tensor.stride, Tensor.storage_offset)


def _columns(
    params: Sequence[Tensor], grads: Sequence[Tensor], state: Sequence[State], moments: Moments
) -> Iterator[Iterator[Any]]:
    """Column by column, because map() runs no Python code for each tensor."""
    kept = [params, *(list(map(itemgetter(key), state)) for key in moments)]
    if any(map(contains, state, repeat(MASTER))):
        kept.append(list(map(dict.get, state, repeat(MASTER), params)))  # type: ignore[arg-type]
    yield from (map(query, column) for column in kept for query in _KEPT_QUERIES)
    counters = list(map(itemgetter(STEP), state))
    yield from (map(query, counters) for query in (Tensor.data_ptr, _dtype, _version))
    yield map(_dtype, params)
    yield from (map(query, grads) for query in _GRAD_QUERIES)
    yield map(torch.UntypedStorage.nbytes, map(Tensor.untyped_storage, grads))


def _fingerprints(*arguments: Any) -> list[Hashable]:
    try:
        return list(zip(*_columns(*arguments), strict=True))
    except (AttributeError, KeyError, RuntimeError, TypeError):  # the full check says why
        return []


def check_param(param: Tensor, name: str) -> None:
    tensors.check_steppable(param, name)
    if tensors.repeats_elements(param):
        raise ValueError(f"{name} is expanded, so its elements share memory. Use a clone() of it.")


def _examine(param: Tensor, grad: Tensor, state: State, moments: Moments, name: str) -> Route:
    check_param(param, name)
    tensors.check_steppable(grad, f"The gradient of {name}")
    if (grad.shape, grad.device) != (param.shape, param.device):
        found, wanted = (f"{list(t.shape)} on {t.device}" for t in (grad, param))
        advice = "Call zero_grad() after a parameter is replaced"
        raise ValueError(f"The gradient of {name} is {found}, not {wanted}. {advice}.")
    states.settle(state, param, moments, name)
    order = tensors.order_of(param)
    if tensors.is_on_gpu(param) or not all(tensors.is_dense(t, order) for t in (param, grad)):
        return STAGED
    roles = ("copy", "current") if MASTER in state else ("weights",)
    tensor = abi.Tensor(
        **dict.fromkeys(roles, param.data_ptr()),
        **states.addresses(state, moments),
        length=param.numel(),
        grad_dtype=DTYPES[grad.dtype],
        copy_dtype=DTYPES[param.dtype],
    )
    return bytes(abi.CpuEntry(tensor, state[STEP].data_ptr()))


class Routes:
    """It holds no tensor, so it keeps no memory from being freed."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Route] = {}

    def forget_beyond(self, count: int) -> None:
        if len(self._known) > count:
            self._known.clear()

    def find(
        self,
        params: Sequence[Tensor],
        grads: Sequence[Tensor],
        state: Sequence[State],
        moments: Moments,
        name: Callable[[int], str],
    ) -> list[Route]:
        known = list(map(self._known.get, _fingerprints(params, grads, state, moments)))
        if known and all(known):
            return known  # type: ignore[return-value]
        routes = [
            route or _examine(params[at], grads[at], state[at], moments, name(at))
            for at, route in enumerate(known or [None] * len(params))
        ]
        self._known.update(zip(_fingerprints(params, grads, state, moments), routes, strict=False))
        return routes
