"""Imports torch and nothing that could start CUDA, so that its forks may still use a GPU."""

from __future__ import annotations

import contextlib
import gc
import importlib

from .channel import Channel
from .forks import serve_forks, take_orders
from .mappings import mapped_libraries


def serve(channel: Channel) -> None:
    orders = take_orders()
    gc.disable()  # a sixth of the import time, in a process that is soon gone
    channel.step("import", "torch")
    import torch

    # torch.cuda.get_arch_list() is empty on a machine with no GPU; this is not.
    arch_flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    description = {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "cxx11_abi": getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", None),
        "archs": (arch_flags or "").split(),
    }
    channel.report(torch=description, libraries=mapped_libraries())
    with contextlib.suppress(Exception):  # every fork that builds would import it by itself
        importlib.import_module("setuptools")
    serve_forks(channel, orders, can_fork=not torch.cuda.is_initialized())
