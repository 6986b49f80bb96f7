"""Runs the bundled CPU optimizers."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import time

from ....workers.channel import Channel
from . import abi, reference
from .tensors import SampleTensor, hyper

# Shorter than any vector, whole vectors plus a tail, and long enough to be split among threads.
_LENGTHS = (3, 1021)
_THREADED_LENGTH, _THREADS = 50021, 3
_TIMED_STEPS = 7


def _samples(rule: str) -> list[SampleTensor]:
    formats = itertools.product(abi.DTYPES, (None, "fp16", "bf16"), _LENGTHS)
    samples = [
        SampleTensor(rule, length, grad_dtype, copy_dtype, skew=index % 3)
        for index, (grad_dtype, copy_dtype, length) in enumerate(formats)
    ]
    samples += (
        SampleTensor(rule, _LENGTHS[1], d, d, 0).as_a_models_weights() for d in ("fp16", "bf16")
    )
    return [*samples, SampleTensor(rule, _THREADED_LENGTH, "bf16", "fp16", skew=1)]


def optimizer(channel: Channel, library: str, rules: list[str]) -> None:
    channel.step("load")
    kernel = abi.Library(library)
    variants = kernel.variants()
    for variant in variants:
        channel.step("run", f"the {variant} variant")
        samples = [sample for rule in rules for sample in _samples(rule)]
        for sample, step in itertools.product(samples, range(1, reference.STEPS + 1)):
            tensor = sample.tensor_for(step)
            job = abi.CpuJob(tensor, hyper(sample.rule, step), (abi.VARIANTS[variant], _THREADS))
            kernel.call("od_cpu_step", ctypes.byref(job))
        channel.step("compare", f"the {variant} variant")
        for sample in samples:
            sample.verify()
    channel.report(note=", ".join(variants))


def speed(channel: Channel, library: str, length: int, threads: int) -> None:
    """Times a step as under offload, in bf16 and over more memory than any cache holds."""
    channel.step("load")
    kernel = abi.Library(library)
    channel.step("run")
    widths = {"weights": 4, "momentum": 4, "squares": 4, "grads": 2, "copy": 2}
    memory = {name: mmap.mmap(-1, w * length, mmap.MAP_PRIVATE) for name, w in widths.items()}
    pointers = {name: ctypes.addressof(ctypes.c_char.from_buffer(m)) for name, m in memory.items()}
    ctypes.memset(pointers["grads"], 0x3C, 2 * length)
    bf16 = abi.DTYPES["bf16"]
    tensor = abi.Tensor(**pointers, length=length, grad_dtype=bf16, copy_dtype=bf16)
    seconds = []
    for step in range(1, 2 + _TIMED_STEPS):
        job = abi.CpuJob(tensor, hyper("adamw", step), (abi.BEST_VARIANT, threads))
        started = time.perf_counter()
        kernel.call("od_cpu_step", ctypes.byref(job))
        seconds.append(time.perf_counter() - started)
    # The first step also gets its pages from the system.
    channel.report(seconds=sorted(seconds[1:])[_TIMED_STEPS // 2], variant=kernel.variants()[0])
