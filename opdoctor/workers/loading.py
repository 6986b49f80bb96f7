"""Loads binaries into a process that has torch, as a job would."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys

from . import jit
from .channel import Channel, WrongResult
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


def package(channel: Channel, modules: list[str]) -> None:
    """Imports a package, and says which libraries it then has loaded."""
    for module in modules:
        channel.step("import", module)
        try:
            importlib.import_module(module)
        finally:
            channel.report(libraries=mapped_libraries())


def package_binary(channel: Channel, path: str, module: str | None, parents: list[str]) -> None:
    """`module` is None for a plain library."""
    for parent in parents:  # which may load what the binary needs
        channel.step("import", parent)
        with contextlib.suppress(Exception):
            importlib.import_module(parent)
    channel.report(libraries=mapped_libraries())
    channel.step("load")
    if module is None:
        ctypes.CDLL(path)
    elif module not in sys.modules:
        jit.import_file(module, path)
