"""Runs the bundled CPU optimizers."""

from __future__ import annotations

import ctypes
import itertools

from . import abi, reference
from .cases import Case, hyper
from .channel import Channel

# Shorter than any vector, whole vectors plus a tail, and long enough to be split among threads.
_LENGTHS = (3, 1021)
_THREADED_LENGTH, _THREADS = 50021, 3


def _cases(rule: str) -> list[Case]:
    formats = itertools.product(abi.DTYPES, (None, "fp16", "bf16"), _LENGTHS)
    cases = [
        Case(rule, length, grad_dtype, copy_dtype, skew=index % 3)
        for index, (grad_dtype, copy_dtype, length) in enumerate(formats)
    ]
    return [*cases, Case(rule, _THREADED_LENGTH, "bf16", "fp16", skew=1)]


def optimizer(channel: Channel, library: str, rules: list[str]) -> None:
    channel.step("load")
    kernel = abi.Library(library)
    variants = kernel.variants()
    for variant in variants:
        channel.step("run", f"the {variant} variant")
        cases = [case for rule in rules for case in _cases(rule)]
        for case, step in itertools.product(cases, range(1, reference.STEPS + 1)):
            tensor = case.tensor_for(step)
            job = abi.CpuJob(tensor, hyper(case.rule, step), abi.VARIANTS[variant], _THREADS)
            kernel.call("od_cpu_step", ctypes.byref(job))
        channel.step("compare", f"the {variant} variant")
        for case in cases:
            case.verify()
    channel.report(note=", ".join(variants))
