"""Imports torch and nothing that could start CUDA, so that its forks may still use a GPU."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import sys
import warnings
from typing import Any

from .channel import Channel
from .forks import serve_forks, take_orders
from .mappings import mapped_libraries


def _arch_flags(torch: Any) -> str:
    """Reads torch's GPU architectures, with no GPU too. After it, torch refuses CUDA in forks."""
    return getattr(torch._C, "_cuda_getArchFlags", lambda: None)() or ""


def _ask_a_fork(torch: Any) -> tuple[str, bool]:
    """Gives the architectures, and whether a fork of this process may use a device."""
    with contextlib.suppress(OSError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's idle threads
        if sys.platform == "linux":
            reading, writing = os.pipe()
            if (pid := os.fork()) == 0:
                try:
                    # Importing torch also imports other packages' backends, which may start one.
                    tests = (name for name in dir(torch._C) if name.endswith("_isInBadFork"))
                    may_use_one = not any(getattr(torch._C, name)() for name in tests)
                    os.write(writing, json.dumps([_arch_flags(torch), may_use_one]).encode())
                finally:
                    os._exit(0)
            os.close(writing)
            os.waitpid(pid, 0)
            with open(reading) as answer:
                flags, may_use_one = json.load(answer)
            return flags, may_use_one
    return _arch_flags(torch), False


def serve(channel: Channel) -> None:
    orders = take_orders()
    gc.disable()  # a sixth of the import time, in a process that is soon gone
    channel.step("import", "torch")
    import torch

    arch_flags, can_fork = _ask_a_fork(torch)
    description = {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "cxx11_abi": getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", None),
        "archs": arch_flags.split(),
    }
    channel.report(torch=description, libraries=mapped_libraries())
    with contextlib.suppress(Exception):  # every fork that builds would import it by itself
        importlib.import_module("setuptools")
    serve_forks(channel, orders, can_fork)
