"""Tries what a config asks of DeepSpeed and of the machine, apart from ops."""

import json
import os
from pathlib import Path
from typing import Any

import psutil

from opdoctor.children import tasks
from opdoctor.children.forks import ForkServer
from opdoctor.children.worker import Reply
from opdoctor.model.facts import NOT_PROBED, Fact, Facts, absent, known, unknown
from opdoctor.model.job import ConfigReading, RejectedKey, SwapFolder
from opdoctor.model.text import size
from opdoctor.model.trial import Step
from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.builder import build
from opdoctor.providers.deepspeed.config import keys as known_keys
from opdoctor.providers.deepspeed.config.model import BATCH_KEYS, Config, config_of
from opdoctor.trials.context import Context

_SECONDS = 60
# Enough to meet the usual low caps, and little enough to take from a busy node.
_PINNED_BYTES, _LOCKED_BYTES = 1 << 30, 256 << 20


def read_config(context: Context, worker: ForkServer, config: Config) -> Fact[ConfigReading]:
    # The batch sizes depend on the number of ranks, and a rule checks them.
    document = {k: v for k, v in config.document.items() if k not in BATCH_KEYS}
    try:
        file = context.supervisor.folder("config") / "config.json"
        file.write_text(json.dumps(document))
    except OSError as error:
        return unknown(str(error))
    reply = worker.run(
        "providers.deepspeed.worker.config.read", file=str(file), least={BATCH_KEYS[1]: 1}
    )
    if reply.failure or "unusable" in reply.data:
        return unknown(reply.failure.last_words if reply.failure else reply.data["unusable"])
    rejected = tuple(RejectedKey(*pair) for pair in reply.data["rejected"])
    reading = ConfigReading(rejected, tuple(reply.data["ignored"]), reply.data["cpu_lacks_fp16"])
    return known(reading, "DeepSpeedConfig")


def _ask(context: Context, task: str, **arguments: Any) -> Reply:
    return context.run(task, arguments, context.deadline(_SECONDS))


def _file_system(path: str) -> str | None:
    mounts = [
        m for m in psutil.disk_partitions(all=True) if Path(path).is_relative_to(m.mountpoint)
    ]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype if mounts else None


def _swap_folder(context: Context, path: str, library: str | None) -> SwapFolder:
    reply = _ask(context, "providers.deepspeed.worker.swap.folder", path=path, library=library)
    real_path = reply.data.get("real_path")
    return SwapFolder(
        path,
        problem=reply.failure.last_words if reply.failure else None,
        exists=reply.data.get("exists", True),
        free=reply.data.get("free"),
        file_system=_file_system(real_path) if real_path else None,
        round_trip=None if reply.failure else "O_DIRECT with libaio" if library else "O_DIRECT",
    )


def _working_async_io(context: Context) -> str | None:
    """Builds and proves async_io, so that its faults are not blamed on the folder."""
    compiler, deadline = context.facts.compiler.value, context.deadline(_SECONDS)
    library = build(context.supervisor, recipes.async_io(compiler), deadline) if compiler else None
    if not isinstance(library, Path):
        return None
    reply = _ask(
        context,
        "providers.bundled.worker.aio.round_trip",
        library=str(library),
        folder=str(library.parent),
    )
    return None if reply.failure else str(library)


def _swap_folders(context: Context, config: Config) -> Fact[tuple[SwapFolder, ...]]:
    paths = dict.fromkeys(os.path.abspath(s.nvme_path) for s in config.swaps if s.nvme_path)
    if not paths:
        return NOT_PROBED
    library = _working_async_io(context)
    return known(tuple(_swap_folder(context, path, library) for path in paths), "a round trip")


def _spare(context: Context, wanted: int) -> int:
    memory = context.facts.memory.value
    return max(1 << 20, min(wanted, memory.available // 4) if memory else wanted)


def _pinned_memory(context: Context, config: Config) -> Fact[int]:
    deepspeed = context.facts.deepspeed.value
    pins = known_keys.pinned_offloads(config, deepspeed.version if deepspeed else None)
    if not (pins and context.facts.on_cuda and context.devices):
        return NOT_PROBED
    wanted = _spare(context, _PINNED_BYTES)
    failure = _ask(context, "cuda.worker.nvidia.pin_memory", size=wanted).failure
    if failure is None:
        return known(wanted, "cuMemHostAlloc")
    if failure.step is not Step.RUN:
        return unknown(failure.last_words)
    return absent(f"pinning {size(wanted)} failed: {failure.last_words}")


def _locked_memory(context: Context, config: Config) -> Fact[int]:
    limits, wanted = context.facts.limits.value, _spare(context, _LOCKED_BYTES)
    if not config.swaps or limits is None or limits.memlock is None or limits.memlock >= wanted:
        return NOT_PROBED
    failure = _ask(context, "providers.deepspeed.worker.swap.lock_memory", size=wanted).failure
    if failure:
        return absent(f"mlock of {size(wanted)} failed: {failure.last_words}")
    return known(wanted, "mlock")


def try_resources(context: Context) -> Facts:
    config = config_of(context.request)
    if config is None or context.skip_reason():
        return Facts()
    swap = tasks.start(_swap_folders, context, config)
    pinned = tasks.start(_pinned_memory, context, config)
    locked = _locked_memory(context, config)
    return Facts(swap_folders=swap.result(), pinned_memory=pinned.result(), locked_memory=locked)
