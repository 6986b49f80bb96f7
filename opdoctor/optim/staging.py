"""Steps what the kernel cannot reach in place, piece by piece through buffers of a fixed size."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from opdoctor.optim import tensors
from opdoctor.optim.kernel import kernel
from opdoctor.optim.links import CudaLink, HostLink, Slot
from opdoctor.optim.state import STEP, Moments, State, described
from opdoctor.providers.bundled.worker import abi

Triple = tuple[Tensor, Tensor, State]  # a parameter, its gradient and its state

_BUFFERS_IN_USE = threading.Lock()


@functools.cache
def _link(device: torch.device | None) -> HostLink:
    return CudaLink(device) if device else HostLink()


def _fetched(
    link: HostLink, triples: Sequence[Triple], moments: Moments, hyper: abi.Hyper
) -> Iterator[tuple[Slot, Tensor, abi.CpuJob]]:
    for param, grad, state in triples:
        order, start = tensors.order_of(param), 0
        state[STEP] += 1
        both = (tensors.pieces(t.detach().permute(order), link.capacity) for t in (param, grad))
        for weights, grads in zip(*both, strict=True) if param.numel() else ():
            slot = link.fetch(weights, grads)
            at = slot.weights.data_ptr(), slot.grads.data_ptr()
            tensor = described(state, moments, weights, grads, at, start)
            job = abi.CpuJob(tensor, hyper, kernel().options)
            job.hyper.step = int(state[STEP])
            yield slot, weights, job
            start += weights.numel()


def step_staged(triples: Sequence[Triple], moments: Moments, hyper: abi.Hyper) -> None:
    by_device = defaultdict(list)
    for triple in triples:
        by_device[triple[0].device if tensors.is_on_gpu(triple[0]) else None].append(triple)
    for device, on_it in by_device.items():
        with _BUFFERS_IN_USE, (link := _link(device)).selected():
            # One piece behind, so that the next comes down while this one is stepped.
            fetched = _fetched(link, on_it, moments, hyper)
            piece = next(fetched, None)
            while piece:
                following = next(fetched, None)
                link.finish(*piece)
                piece = following
