"""Imports torch and reads what only an import can tell."""

from __future__ import annotations

from .channel import Channel


def describe(channel: Channel) -> None:
    channel.step("import", "torch")
    import torch

    # torch.cuda.get_arch_list() is empty on a machine with no GPU; this is not.
    arch_flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    channel.report(
        torch={
            "version": str(torch.__version__),
            "cuda": torch.version.cuda,
            "hip": getattr(torch.version, "hip", None),
            "cxx11_abi": getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", None),
            "archs": (arch_flags or "").split(),
        }
    )


def probe(channel: Channel) -> None:
    describe(channel)
    channel.finish_at_once()
