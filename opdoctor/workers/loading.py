"""Loads binaries into a process that has torch, as a job would."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys

from ..torch_jit.worker import jit
from .channel import Channel, WrongResult
from .gpu_turn import wait_for_turn
from .mappings import mapped_libraries


def canary(channel: Channel, path: str) -> None:
    channel.report(libraries=mapped_libraries())
    channel.step("load")
    module = jit.import_file("opdoctor_canary", path)
    channel.step("run")
    message = "longer than a short string's own buffer"
    echoed = module.echo(message)
    if message not in str(echoed):
        raise WrongResult(f"a string came back from libc10 as {echoed!r}")


def library(channel: Channel, path: str) -> None:
    channel.step("load")
    ctypes.CDLL(path)


def _start_as_a_job(channel: Channel, torch: bool, gpu: bool) -> None:
    if torch:
        channel.step("import", "torch")
        importlib.import_module("torch")
    if gpu:
        wait_for_turn()


def package(channel: Channel, modules: list[str], torch: bool, gpu: bool) -> None:
    """Imports a package, and says which libraries it then has loaded."""
    _start_as_a_job(channel, torch, gpu)
    for module in modules:
        channel.step("import", module)
        try:
            importlib.import_module(module)
        finally:
            channel.report(libraries=mapped_libraries())
    channel.finish_at_once()


def package_binaries(
    channel: Channel,
    binaries: list[tuple[str, str | None]],
    modules: list[str],
    torch: bool,
    gpu: bool,
) -> None:
    """Loads each path in turn, as a module or, where its name is None, as a plain library."""
    _start_as_a_job(channel, torch, gpu)
    for parent in modules:  # which may load what the binaries need
        channel.step("import", parent)
        with contextlib.suppress(Exception):
            importlib.import_module(parent)
    channel.report(libraries=mapped_libraries())
    for number, (path, module) in enumerate(binaries, 1):
        channel.step("load")
        if module is None:
            ctypes.CDLL(path)
        elif module not in sys.modules:
            jit.import_file(module, path)
        channel.report(loaded=number)
    channel.finish_at_once()
