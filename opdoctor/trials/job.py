"""Tries what a config asks of DeepSpeed and of the machine, apart from ops."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import psutil

from opdoctor.children import tasks
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import Reply, run_worker
from opdoctor.knowledge import config_keys
from opdoctor.model.config import BATCH_KEYS, Config
from opdoctor.model.facts import NOT_PROBED, Fact, absent, known, unknown
from opdoctor.model.job import ConfigReading, RejectedKey, SwapFolder
from opdoctor.model.trial import Step
from opdoctor.model.units import size
from opdoctor.trials.bench import Bench
from opdoctor.trials.bundled import recipes
from opdoctor.trials.bundled.builder import build
from opdoctor.trials.stack import Stack

_SECONDS = 60
# Enough to meet the usual low caps, and little enough to take from a busy node.
_PINNED_BYTES, _LOCKED_BYTES = 1 << 30, 256 << 20


def read_config(bench: Bench, stack: Stack, config: Config) -> Fact[ConfigReading]:
    # The batch sizes depend on the number of ranks, and a rule checks them.
    document = {k: v for k, v in config.document.items() if k not in BATCH_KEYS}
    try:
        file = bench.supervisor.folder("config") / "config.json"
        file.write_text(json.dumps(document))
    except OSError as error:
        return unknown(str(error))
    reply = stack.ask("deepspeed_config.read", file=str(file), least={BATCH_KEYS[1]: 1})
    if reply.failure or "unusable" in reply.data:
        return unknown(reply.failure.last_words if reply.failure else reply.data["unusable"])
    rejected = tuple(RejectedKey(*pair) for pair in reply.data["rejected"])
    reading = ConfigReading(rejected, tuple(reply.data["ignored"]), reply.data["cpu_lacks_fp16"])
    return known(reading, "DeepSpeedConfig")


def _ask(bench: Bench, task: str, **arguments: Any) -> Reply:
    assert bench.python
    deadline = Deadline(bench.request.time_for(_SECONDS))
    return run_worker(bench.supervisor, bench.python, task, arguments, deadline)


def _file_system(path: str) -> str | None:
    mounts = [
        m for m in psutil.disk_partitions(all=True) if Path(path).is_relative_to(m.mountpoint)
    ]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype if mounts else None


def _swap_folder(bench: Bench, path: str, library: str | None) -> SwapFolder:
    reply = _ask(bench, "swap.folder", path=path, library=library)
    real_path = reply.data.get("real_path")
    return SwapFolder(
        path,
        problem=reply.failure.last_words if reply.failure else None,
        exists=reply.data.get("exists", True),
        free=reply.data.get("free"),
        file_system=_file_system(real_path) if real_path else None,
        round_trip=None if reply.failure else "O_DIRECT with libaio" if library else "O_DIRECT",
    )


def _working_async_io(bench: Bench) -> str | None:
    """So that a fault in libaio or the compiler is not blamed on the folder."""
    compiler, deadline = bench.facts.compiler.value, Deadline(bench.request.time_for(_SECONDS))
    library = build(bench.supervisor, recipes.async_io(compiler), deadline) if compiler else None
    if not isinstance(library, Path):
        return None
    reply = _ask(bench, "bundled_aio.round_trip", library=str(library), folder=str(library.parent))
    return None if reply.failure else str(library)


def _swap_folders(bench: Bench, config: Config) -> Fact[tuple[SwapFolder, ...]]:
    paths = dict.fromkeys(os.path.abspath(s.nvme_path) for s in config.swaps if s.nvme_path)
    if not paths:
        return NOT_PROBED
    library = _working_async_io(bench)
    return known(tuple(_swap_folder(bench, path, library) for path in paths), "a round trip")


def _spare(bench: Bench, wanted: int) -> int:
    memory = bench.facts.memory.value
    return max(1 << 20, min(wanted, memory.available // 4) if memory else wanted)


def _pinned_memory(bench: Bench, config: Config) -> Fact[int]:
    deepspeed = bench.facts.deepspeed.value
    pins = config_keys.pinned_offloads(config, deepspeed.version if deepspeed else None)
    if not (pins and bench.facts.on_cuda and bench.devices):
        return NOT_PROBED
    wanted = _spare(bench, _PINNED_BYTES)
    failure = _ask(bench, "nvidia.pin_memory", size=wanted).failure
    if failure is None:
        return known(wanted, "cuMemHostAlloc")
    if failure.step is not Step.RUN:
        return unknown(failure.last_words)
    return absent(f"pinning {size(wanted)} failed: {failure.last_words}")


def _locked_memory(bench: Bench, config: Config) -> Fact[int]:
    limits, wanted = bench.facts.limits.value, _spare(bench, _LOCKED_BYTES)
    if not config.swaps or limits is None or limits.memlock is None or limits.memlock >= wanted:
        return NOT_PROBED
    failure = _ask(bench, "swap.lock_memory", size=wanted).failure
    if failure:
        return absent(f"mlock of {size(wanted)} failed: {failure.last_words}")
    return known(wanted, "mlock")


def try_resources(bench: Bench) -> dict[str, Any]:
    """By Facts field."""
    config = bench.request.config
    if config is None or bench.excuse():
        return {}
    trials = {
        "swap_folders": _swap_folders,
        "pinned_memory": _pinned_memory,
        "locked_memory": _locked_memory,
    }
    facts = tasks.side_by_side(lambda trial: trial(bench, config), trials.values())
    return dict(zip(trials, facts, strict=True))
