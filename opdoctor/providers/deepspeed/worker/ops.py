"""Lists, plans, loads and runs DeepSpeed's ops through its own builders."""

from __future__ import annotations

import fnmatch
import importlib.machinery
import os
import traceback
from typing import Any

from ....torch_jit.worker import jit
from ....workers.channel import Channel
from ....workers.forks import serve_forks, take_orders
from ....workers.gpu_turn import wait_for_turn
from ....workers.loading import import_file
from ....workers.mappings import mapped_libraries
from . import cpu_info
from .checks import CHECKS, NotRun


def registry() -> dict[str, Any]:
    import deepspeed.ops.op_builder.all_ops as all_ops

    return dict(all_ops.ALL_OPS)


def _accelerator() -> str:
    from deepspeed.accelerator import get_accelerator

    return str(get_accelerator()._name)


def _is_prebuilt(name: str) -> bool:
    from deepspeed import git_version_info as record

    same_accelerator = getattr(record, "accelerator_name", _accelerator()) == _accelerator()
    return bool(record.installed_ops.get(name)) and same_accelerator


def _prebuilt_path(builder: Any) -> str | None:
    """Finds a prebuilt op's file without importing its package, which may load it."""
    import deepspeed

    *packages, module = builder.absolute_name().split(".")[1:]
    stem = os.path.join(os.path.dirname(deepspeed.__file__), *packages, module)
    paths = (stem + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES)
    return next((path for path in paths if os.path.exists(path)), None)


def _has_device_code(builder: Any) -> bool | None:
    try:
        return any(source.endswith(".cu") for source in builder.sources())
    except Exception:
        return None


def plan(builder: Any, host_ops: list[str]) -> dict[str, Any]:
    import torch

    planned: dict[str, Any] = {"has_check": builder.name in CHECKS}
    on_host = any(fnmatch.fnmatch(builder.name, pattern) for pattern in host_ops)
    is_rocm = getattr(torch.version, "hip", None) and _accelerator() == "cuda"
    if _is_prebuilt(builder.name):
        planned.update(prebuilt=True, path=_prebuilt_path(builder))
    elif (is_rocm or _accelerator() not in ("cpu", "cuda")) and (
        not on_host or _has_device_code(builder)
    ):
        # Not even planned: for ROCm that would write translated sources into the package.
        planned.update(untested=True)
    else:
        planned.update(jit.plan(lambda: builder.load(verbose=True)))
        first = planned.get("folder")
        if first and os.path.basename(first) != builder.name:  # it loads another op first
            del planned["folder"]
            planned.update(jit.plan(lambda: builder.jit_load(verbose=True)))
            planned["dependency"] = first
        planned["cpu_only_build"] = bool(getattr(builder, "build_for_cpu", False))
    planned["device_code"] = _has_device_code(builder)
    return planned


def _imported_builders(channel: Channel) -> dict[str, Any]:
    """Imports DeepSpeed and reports what it is. Returns its builders."""
    channel.step("import", "deepspeed")
    try:
        builders = registry()
    except Exception:  # without the output so far, in which its builders' probes fail harmlessly
        channel.report(listing={"error": traceback.format_exc()})
        channel.finish_at_once()
    import deepspeed

    version, ops = str(deepspeed.__version__), sorted(builders)
    channel.report(listing={"version": version, "accelerator": _accelerator(), "ops": ops})
    return builders


def serve(channel: Channel, ops: list[str] | None, host_ops: list[str], cpu_file: str) -> None:
    """Says how each of these ops would be built, and then runs orders in forks."""
    orders = take_orders()
    cpu_info.fetch_early(cpu_file)
    plans = {}
    for name, builder in sorted(_imported_builders(channel).items()):
        if ops is None or name in ops:
            channel.step("preflight", name)
            plans[name] = plan(builder, host_ops)
    channel.report(plans=plans)
    cpu_info.finish_fetching()
    serve_forks(channel, orders)


def _run(channel: Channel, op: str, module: Any, device: str | None, folder: str) -> None:
    channel.report(libraries=mapped_libraries(), has_check=op in CHECKS)
    if device is None or op not in CHECKS:
        return
    channel.step("run")
    if device != "cpu":
        wait_for_turn()
    try:
        channel.report(note=CHECKS[op](channel, module, device, folder))
    except NotRun as reason:
        channel.report(note=str(reason))


def reuse(channel: Channel, op: str, cache: str, device: str | None, folder: str) -> None:
    """Loads an op that is prebuilt, or cached and up to date, and writes nothing to the cache."""
    channel.step("import", "deepspeed")
    cpu_info.fetch_early()
    from deepspeed.ops.op_builder.builder import OpBuilder

    def import_cached(builder: Any, *_: Any, **__: Any) -> Any:
        name = builder.name
        if _is_prebuilt(op):  # nobody has checked that this other op's cached build is current
            raise NotRun(f"not loaded: builds {name} first")
        return import_file(name, os.path.join(cache, name, f"{name}.so"))

    OpBuilder.jit_load = import_cached
    channel.report(libraries=mapped_libraries())
    channel.step("load")
    try:
        module = registry()[op].load()
    except NotRun as reason:
        channel.report(not_loaded=str(reason))
        return
    _run(channel, op, module, device, folder)


def prove(
    channel: Channel, op: str, device: str | None, folder: str, ignore_prebuilt: bool
) -> None:
    """Does what the job does, in the cache that TORCH_EXTENSIONS_DIR names."""
    cpu_info.fetch_early()
    channel.step("import", "deepspeed")
    builder = registry()[op]
    from deepspeed import git_version_info as record
    from torch.utils import cpp_extension

    if ignore_prebuilt:
        record.installed_ops.clear()

    def announced(function: Any, step: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            channel.report(libraries=mapped_libraries())
            channel.step(step)
            return function(*arguments, **options)

        return call

    for name, step in (("load", "compile"), ("_import_module_from_library", "load")):
        setattr(cpp_extension, name, announced(getattr(cpp_extension, name), step))
    module = announced(builder.load, "load" if _is_prebuilt(op) else "preflight")(verbose=True)
    _run(channel, op, module, device, folder)
