"""Loads binaries into a process that has torch, as a job would."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from types import ModuleType

from .channel import Channel
from .gpu_turn import wait_for_turn


def import_file(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python extension")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def library(channel: Channel, path: str) -> None:
    start_as_a_job(channel, torch=True, gpu=False)
    channel.step("load")
    ctypes.CDLL(path)


def start_as_a_job(channel: Channel, torch: bool, gpu: bool) -> None:
    if torch:
        channel.step("import", "torch")
        importlib.import_module("torch")
    if gpu:
        wait_for_turn()
