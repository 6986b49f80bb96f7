"""Loads an installed package's binaries, as a job would."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys

from ....workers.channel import Channel
from ....workers.loading import import_file, start_as_a_job
from ....workers.mappings import mapped_libraries


def package(channel: Channel, modules: list[str], torch: bool, gpu: bool) -> None:
    """Imports a package, and says which libraries it then has loaded."""
    start_as_a_job(channel, torch, gpu)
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
    start_as_a_job(channel, torch, gpu)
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
            import_file(module, path)
        channel.report(loaded=number)
    channel.finish_at_once()
