"""Calls the CPU kernel on numpy arrays. 16-bit arrays hold raw bits."""

import ctypes
from dataclasses import dataclass

import numpy as np

from opdoctor.providers.bundled.worker import abi


@dataclass
class Step:
    rule: str
    weights: np.ndarray
    grads: np.ndarray
    momentum: np.ndarray
    squares: np.ndarray
    grad_dtype: str = "fp32"
    copy_dtype: str = "fp32"
    hyper: tuple = (1e-2, 0.9, 0.999, 1e-8, 0.0, 1)  # lr, betas, eps, weight decay, step
    amsgrad: bool = False
    current: np.ndarray | None = None

    def job(self, variant, threads):
        """The job, and the fresh copies of weights, momentum, squares, copy and max_squares."""
        state = [array.copy() for array in (self.weights, self.momentum, self.squares)]
        state.append(np.zeros(len(self.weights), "f4" if self.copy_dtype == "fp32" else "u2"))
        weights, momentum, squares, copy = (array.ctypes.data for array in state)
        dtypes = abi.DTYPES[self.grad_dtype], abi.DTYPES[self.copy_dtype]
        grads = self.grads.ctypes.data
        tensor = abi.Tensor(weights, grads, momentum, squares, copy, len(self.weights), *dtypes)
        hyper = abi.Hyper(*self.hyper, abi.RULES[self.rule], grad_scale=1)
        if self.current is not None:
            state[3][:] = self.current
            tensor.current = copy
        state.append(self.squares[::-1].copy())
        tensor.max_squares = state[4].ctypes.data if self.amsgrad else None
        return abi.CpuJob(tensor, hyper, (variant, threads)), state

    def run(self, library, variant, threads=1):
        job, state = self.job(abi.VARIANTS[variant], threads)
        library.call("od_cpu_step", ctypes.byref(job))
        return state


def random_step(seed, rule, length, grad_dtype, copy_dtype):
    """Any bit pattern can turn up among the gradients: NaN, infinity, subnormals."""
    random = np.random.default_rng(seed)
    weights, momentum, squares = random.standard_normal((3, length), "f4")
    weights *= (10 ** random.uniform(-9, 6, length)).astype("f4")
    bits = random.integers(0, 1 << 32, length).astype("u4" if grad_dtype == "fp32" else "u2")
    hyper = (1e-3, 0.9, 0.99, 1e-8, 0.1, 1 + seed % 50)
    # Cut short where it should be rounded, so that about half of it counts as changed.
    cut_short = (weights.view("u4") >> 16).astype("u2")
    with np.errstate(over="ignore"):
        current = {"fp32": momentum, "bf16": cut_short, "fp16": weights.astype("f2").view("u2") | 1}
    extras = seed % 2 == 1, current[copy_dtype] if seed % 5 < 3 else None
    return Step(rule, weights, bits, momentum, abs(squares), grad_dtype, copy_dtype, hyper, *extras)


def as_floats(array, dtype):
    if dtype == "bf16":
        return (array.astype("u4") << 16).view("f4")
    return array.view("f2").astype("f4") if dtype == "fp16" else array.view("f4")


def assert_same(step, got, wanted):
    """Bit for bit, except that NaNs may differ in sign and payload."""
    dtypes = ("fp32", "fp32", "fp32", step.copy_dtype, "fp32")
    for ours, theirs, dtype in zip(got, wanted, dtypes, strict=True):
        np.testing.assert_array_equal(as_floats(ours, dtype), as_floats(theirs, dtype))
