"""Runs one node's ranks through an all_reduce and an all_gather, and checks what comes back."""

from __future__ import annotations

import os
import signal
from datetime import timedelta
from typing import Any

from .channel import Channel, WrongResult

# Large enough to fill whole packets, and to leave a backend's path for small messages.
_REDUCED, _GATHERED = (1 << 20) + 3, 1021
_ARRIVAL_SECONDS = 3600  # the parent's deadline comes first


def _store(meeting: dict[str, Any], ranks: int) -> Any:
    import torch.distributed as dist

    if "file" in meeting:
        return dist.FileStore(meeting["file"], ranks)
    patience = timedelta(seconds=_ARRIVAL_SECONDS)
    store = dist.TCPStore(meeting["host"], meeting["port"], None, False, patience)
    return dist.PrefixStore(meeting["prefix"], store)


def _compare(name: str, got: Any, wanted: Any) -> None:
    wrong = (got.cpu() != wanted).nonzero().flatten()
    if len(wrong):
        at = int(wrong[0])
        raise WrongResult(f"{name} gave {float(got[at]):g} at [{at}], not {float(wanted[at]):g}")


def _rank(
    channel: Channel, backend: str, rank: int, ranks: int, gpu: int, store: Any, seconds: float
) -> None:
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    device = torch.device("cuda", gpu) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        channel.step("load", "starting CUDA")
        torch.cuda.set_device(device)
    # Whole numbers, so that the sum is exact in any order.
    ramp, share = (torch.arange(_REDUCED) % 7).float(), rank % 100
    reduced, piece = (ramp + share).to(device), (ramp[:_GATHERED] + rank).to(device)

    # So that a slow import on one node does not pass for a hang on the others.
    channel.step("load", "waiting for the other ranks")
    if store.add("arrived", 1) == ranks:
        store.set("all", "")
    store.wait(["all"], timedelta(seconds=_ARRIVAL_SECONDS))

    channel.step("run", "connecting")
    patience = timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=patience)
    channel.step("run", "all_reduce")
    dist.all_reduce(reduced)
    _compare("all_reduce", reduced, ranks * ramp + sum(other % 100 for other in range(ranks)))
    channel.step("run", "all_gather")
    pieces = [torch.empty_like(piece) for _ in range(ranks)]
    dist.all_gather(pieces, piece)
    wanted = torch.cat([ramp[:_GATHERED] + other for other in range(ranks)])
    _compare("all_gather", torch.cat(pieces), wanted)

    # A rank that left now would cut off those that are still receiving from it.
    if store.add("done", 1) == ranks:
        store.set("over", "")
    store.wait(["over"], timedelta(seconds=_ARRIVAL_SECONDS))


def run(
    channel: Channel,
    backend: str,
    first: int,
    count: int,
    ranks: int,
    meeting: dict[str, Any],
    seconds: float,
) -> None:
    channel.step("import", "importing torch")
    import torch.distributed as dist

    if not (dist.is_available() and getattr(dist, f"is_{backend}_available")()):
        channel.report(lacks_backend=True)
        channel.finish_at_once()
    # Forked before CUDA or any thread has started, which spares each rank the import.
    for local in range(count):
        if os.fork() == 0:
            try:
                _rank(
                    channel, backend, first + local, ranks, local, _store(meeting, ranks), seconds
                )
            except Exception as error:
                channel.fail("error", f"{type(error).__name__}: {error}")
            os._exit(0)
    for _ in range(count):
        status = os.wait()[1]
        if os.WIFSIGNALED(status):
            channel.fail("error", f"killed by {signal.Signals(os.WTERMSIG(status)).name}")
        if status:
            os._exit(1)
    channel.finish_at_once()
