"""Parameters that share memory, and the master weights that they then have to share too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from opdoctor.optim import tensors
from opdoctor.optim.state import MASTER, STEP, State

_NARROW = (torch.float16, torch.bfloat16)


def overlapping(params: Sequence[Tensor]) -> list[list[int]]:
    """Groups their positions, so that parameters of different groups share no memory."""
    spans = [tensors.spanned(param) for param in params]
    groups: list[list[int]] = []
    end = 0
    for at in sorted(range(len(spans)), key=lambda at: spans[at].start):
        if spans[at].start >= end:
            groups.append([])
        groups[-1].append(at)
        end = max(end, spans[at].stop)
    return groups


class SharedMasters:
    """One fp32 copy of the memory that some 16-bit parameters share, for the length of a step.

    Each has master weights of its own, so each would otherwise miss the updates of the others that
    are too small to change a 16-bit value.
    """

    def __init__(self, masters: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Takes each parameter with its master weights. Where they disagree, the last one wins."""
        spans = [tensors.spanned(param) for param, _ in masters]
        start, width = min(span.start for span in spans), masters[0][0].element_size()
        length = (max(span.stop for span in spans) - start) // width
        whole = torch.empty(length, dtype=torch.float32, device="cpu")
        self._pairs = {
            id(param): (
                master,
                whole.as_strided(param.shape, param.stride(), (span.start - start) // width),
            )
            for (param, master), span in zip(masters, spans, strict=True)
        }
        for param, _ in masters:
            self.take_from(param)

    def take_from(self, param: Tensor) -> None:
        master, shared = self._pairs[id(param)]
        shared.copy_(master)

    def give_to(self, param: Tensor) -> None:
        master, shared = self._pairs[id(param)]
        master.copy_(shared)

    def give_to_all(self) -> None:
        for master, shared in self._pairs.values():
            master.copy_(shared)


def _has_a_master(param: Tensor, state: Mapping[Tensor, State]) -> bool:
    """Whether a parameter has a master to use. One with no gradient is not yet checked."""
    master = state.get(param, {}).get(MASTER)
    fits = isinstance(master, Tensor) and master.shape == param.shape
    return fits and not (tensors.lacks_storage(master) or tensors.lacks_storage(param))


def shared_masters(
    params: Iterable[Tensor], state: Mapping[Tensor, State]
) -> dict[int, SharedMasters]:
    """Finds the 16-bit parameters that share memory, and their masters by their ids."""
    alike = defaultdict(list)
    for param in params:
        if param.dtype in _NARROW and param.numel() and _has_a_master(param, state):
            alike[param.device, param.dtype].append(param)
    found = {}
    for candidates in alike.values():
        for places in (group for group in overlapping(candidates) if len(group) > 1):
            # New masters are only the rounded weights, so those with more steps come last.
            members = sorted((candidates[at] for at in places), key=lambda p: float(state[p][STEP]))
            shared = SharedMasters([(param, state[param][MASTER]) for param in members])
            found.update(dict.fromkeys(map(id, members), shared))
    return found
