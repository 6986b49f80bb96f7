"""One parameter group's step: checked when it is made, and changing weights only when it is run."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from opdoctor.optim.kernel import kernel
from opdoctor.optim.routes import STAGED, Route
from opdoctor.optim.staging import step_staged
from opdoctor.optim.state import Moments, State
from opdoctor.workers import abi

_WORD = 8
_ENTRY_WORDS, _GRADS_WORD = ctypes.sizeof(abi.CpuEntry) // _WORD, abi.Tensor.grads.offset // _WORD


def _mark_changed(params: Sequence[Tensor]) -> None:
    """So that autograd refuses a graph which saved the old weights, as after torch's step."""
    try:
        torch.autograd.graph.increment_version(params)
    except (RuntimeError, TypeError):  # older releases take one at a time
        for param in params:
            torch.autograd.graph.increment_version(param)


@dataclass(frozen=True)
class Batch:
    params: Sequence[Tensor]
    grads: Sequence[Tensor]
    state: Sequence[State]
    routes: Sequence[Route]
    moments: Moments
    hyper: abi.Hyper

    def run(self) -> None:
        everything = range(len(self.params))
        # Parameters that share memory are stepped in turn, as torch steps them.
        if len(set(map(Tensor.data_ptr, self.params))) < len(self.params):
            for rank in sorted(set(turns := self._turns())):
                self._run([at for at in everything if turns[at] == rank])
        elif STAGED in set(self.routes):
            self._run(everything)
        else:
            self._run_direct(self.routes, self.grads)
        _mark_changed(self.params)

    def _turns(self) -> list[int]:
        met: dict[int, int] = {}
        turns = []
        for address in map(Tensor.data_ptr, self.params):
            met[address] = met.get(address, 0) + bool(address)  # empty ones have no address
            turns.append(met[address])
        return turns

    def _run(self, chosen: Sequence[int]) -> None:
        direct = [at for at in chosen if self.routes[at] is not STAGED]
        self._run_direct([self.routes[at] for at in direct], [self.grads[at] for at in direct])
        staged = (at for at in chosen if self.routes[at] is STAGED)
        triples = [(self.params[at], self.grads[at], self.state[at]) for at in staged]
        step_staged(triples, self.moments, self.hyper)

    def _run_direct(self, routes: Sequence[Route], grads: Sequence[Tensor]) -> None:
        if routes:
            table = array.array("Q", b"".join(routes))  # type: ignore[arg-type]
            table[_GRADS_WORD::_ENTRY_WORDS] = array.array("Q", map(Tensor.data_ptr, grads))
            kernel().step_many(table.buffer_info()[0], len(routes), self.hyper)
