"""Checks a group's tensors, and says how the kernel is to reach each one.

A wrong pointer would crash the interpreter, and a full check takes longer than a small tensor's
step. So a table is kept, with a quick test of whether anything that it rests on has changed.
"""

from __future__ import annotations

import array
import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from operator import add, contains, itemgetter, le, mod, mul, ne

import torch
from torch import Tensor

from opdoctor.optim import state as states
from opdoctor.optim import tensors
from opdoctor.optim.aliases import overlapping
from opdoctor.optim.state import MASTER, STEP, Moments, State
from opdoctor.optim.watch import Watch
from opdoctor.providers.bundled.worker import abi

_WORD = 8
_ENTRY_WORDS, _GRADS_WORD = ctypes.sizeof(abi.CpuEntry) // _WORD, abi.Tensor.grads.offset // _WORD


@dataclass(frozen=True)
class Stepped:
    """The parameters of a group that have gradients. It lasts for one step."""

    params: list[Tensor]
    grads: list[Tensor]
    state: list[State]
    moments: Moments
    # What the kernel has pointers into. Another thread may take it out of the state meanwhile.
    held: list[Tensor] = field(default_factory=list)

    def kept(self) -> list[Tensor]:
        """Lists the weights and state. With map(), no Python code runs for each tensor."""
        found = [
            *self.params,
            *chain.from_iterable(map(itemgetter(STEP, *self.moments), self.state)),
        ]
        if any(map(contains, self.state, repeat(MASTER))):
            found += [state[MASTER] for state in self.state if MASTER in state]
        return found


@dataclass
class Turn:
    """Tensors that share no memory, and so can be stepped at once."""

    table: array.array[int] = field(default_factory=lambda: array.array("Q"))  # of od_cpu_entry
    staged: list[int] = field(default_factory=list)  # those that have to go through a buffer
    places: list[int] = field(default_factory=list)  # of all of them, in Stepped

    @property
    def entries(self) -> tuple[int, int]:
        return self.table.buffer_info()[0], len(self.table) // _ENTRY_WORDS


def check_param(param: Tensor, name: str) -> None:
    tensors.check_steppable(param, name)
    if tensors.repeats_elements(param):
        raise ValueError(f"{name} is expanded, so its elements share memory. Use a clone() of it.")
    if tensors.is_read_only(param):
        raise ValueError(f"{name} is in read-only memory. Use a clone() of it.")


def _check_gradient(grad: Tensor, param: Tensor, name: str) -> None:
    tensors.check_steppable(grad, f"The gradient of {name}")
    if (grad.shape, grad.device) != (param.shape, param.device):
        found, wanted = (f"{list(t.shape)} on {t.device}" for t in (grad, param))
        advice = "Call zero_grad() after a parameter is replaced"
        raise ValueError(f"The gradient of {name} is {found}, not {wanted}. {advice}.")


def _entry(param: Tensor, grad: Tensor, state: State, moments: Moments) -> bytes | None:
    """Describes a tensor for the kernel. None if that cannot reach it in place."""
    order = tensors.order_of(param)
    if tensors.is_on_gpu(param) or not all(tensors.is_dense(t, order) for t in (param, grad)):
        return None
    tensor = states.described(state, moments, param, grad, (param.data_ptr(), grad.data_ptr()))
    return bytes(abi.CpuEntry(tensor, state[STEP].data_ptr()))


def _are_really_there(dense: list[Tensor]) -> bool:
    """Whether the tensors' storage is whole and aligned, which shapes do not tell."""
    if not {Tensor}.issuperset(map(type, dense)) or any(map(Tensor.is_neg, dense)):
        return False
    widths = list(map(Tensor.element_size, dense))
    ends = map(mul, widths, map(add, map(Tensor.storage_offset, dense), map(Tensor.numel, dense)))
    room = map(torch.UntypedStorage.nbytes, map(Tensor.untyped_storage, dense))
    return all(map(le, ends, room)) and not any(map(mod, map(Tensor.data_ptr, dense), widths))


def _turn_numbers(params: list[Tensor]) -> list[int]:
    """Gives parameters that share memory different turns, so that they step as in torch."""
    sharing = overlapping(params)
    numbers = {at: number for places in sharing for number, at in enumerate(sorted(places))}
    return [numbers[at] for at in range(len(params))]


class PointerTable:
    """The addresses of a group's tensors. It keeps none of them from being freed."""

    def __init__(self, stepped: Stepped, name: Callable[[int], str]) -> None:
        for at, (param, grad) in enumerate(zip(stepped.params, stepped.grads, strict=True)):
            check_param(param, name(at))
            _check_gradient(grad, param, name(at))
            stepped.state[at] = states.settled(stepped.state[at], param, stepped.moments, name(at))
        stepped.held[:] = stepped.kept()
        triples = zip(stepped.params, stepped.grads, stepped.state, strict=True)
        entries = [_entry(*each, stepped.moments) for each in triples]
        numbers = _turn_numbers(stepped.params)
        self.turns = [Turn() for _ in range(max(numbers, default=0) + 1)]
        for at, entry in enumerate(entries):
            turn = self.turns[numbers[at]]
            turn.places.append(at)
            if entry:
                turn.table.frombytes(entry)
            else:
                turn.staged.append(at)

        self._watches: tuple[Watch, Watch] | None = None
        if len(self.turns) == 1 and not self.turns[0].staged:
            self._watches = Watch(stepped.held), Watch(stepped.grads)

    def renew(self, stepped: Stepped) -> bool:
        """Whether it still holds, once it has followed the gradients to where they now are."""
        if self._watches is None:
            return False
        kept, grads = self._watches
        try:
            stepped.held[:] = stepped.kept()
            if kept.locate(stepped.held) != kept.addresses:
                return False
        except (KeyError, TypeError):  # the full check says why
            return False
        addresses = grads.locate(stepped.grads)
        if addresses is not None and addresses != grads.addresses:
            moved = compress(stepped.grads, map(ne, addresses, grads.addresses))
            if not _are_really_there(list(moved)):
                return False
            self.turns[0].table[_GRADS_WORD::_ENTRY_WORDS] = grads.addresses = addresses
        return addresses is not None
