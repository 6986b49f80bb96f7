"""Imports torch and DeepSpeed, says how each op would be built, and then takes orders."""

from __future__ import annotations

import gc
import os
import traceback
from typing import Any

from ..providers.deepspeed.worker import ops as deepspeed_ops
from ..torch_jit.worker import jit
from . import forks as resident
from .channel import Channel
from .mappings import mapped_libraries


def _describe_torch() -> dict[str, Any]:
    import torch

    # torch.cuda.get_arch_list() is empty on a machine with no GPU; this is not.
    arch_flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "cxx11_abi": getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", None),
        "archs": (arch_flags or "").split(),
    }


def _plan_canary(source: str) -> None:
    from torch.utils import cpp_extension

    cpp_extension.load(name="opdoctor_canary", sources=[source])


def _survey_deepspeed(
    channel: Channel, ops: list[str] | None, host_ops: list[str], plan: bool
) -> None:
    channel.step("import", "deepspeed")
    try:
        registry = deepspeed_ops.registry()
        description = deepspeed_ops.describe(registry)
    except Exception:  # torch still works, so the canary and the packages can go on
        channel.report(deepspeed={"error": traceback.format_exc()})
        return
    channel.report(deepspeed=description, libraries=mapped_libraries())
    plans = {}
    for name in description["ops"] if plan else ():
        if ops is None or name in ops:
            channel.step("preflight", name)
            plans[name] = deepspeed_ops.plan(registry[name], host_ops)
    channel.report(plans=plans)


def survey(
    channel: Channel, torch: bool, canary: str | None, deepspeed: dict[str, Any] | None
) -> None:
    orders = resident.take_orders()
    gc.disable()  # a sixth of the import time, in a process that is soon gone
    if deepspeed:
        deepspeed_ops.fetch_cpu_info_early()
    if torch:
        channel.step("import", "torch")
        channel.report(torch=_describe_torch(), libraries=mapped_libraries())
    if canary:
        channel.step("preflight", "a test extension")
        channel.report(canary=jit.plan(lambda: _plan_canary(canary)))
    if deepspeed:
        _survey_deepspeed(channel, **deepspeed)
        deepspeed_ops.finish_background_work()
    if os.name == "posix":
        resident.obey(channel, orders)
