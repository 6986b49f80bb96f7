"""The optimizers and 16-bit formats in plain Python doubles. It shares no code with csrc/."""

from __future__ import annotations

import functools
import math
import random
import struct
from typing import NamedTuple

LR, BETA1, BETA2, EPS, WEIGHT_DECAY = 0.01, 0.9, 0.99, 1e-6, 0.1
STEPS = 3
# Inputs repeat with this period, so a long tensor costs no more reference work than a short one.
# It is prime: no vector width, tile or thread's share lines up with it.
PERIOD = 509


class State(NamedTuple):
    weights: list[float]
    momentum: list[float]
    squares: list[float]


def _bf16(value: float) -> bytes:
    """Picks the nearer of the two neighbouring bf16 values, and the even one on a tie."""
    low, high = struct.unpack("<HH", struct.pack("<f", value))
    rounds_up = low > 0x8000 or (low == 0x8000 and high % 2 == 1)
    return struct.pack("<H", high + rounds_up)


def encode(values: list[float], dtype: str) -> bytes:
    if dtype == "bf16":
        return b"".join(map(_bf16, values))
    return struct.pack(f"<{len(values)}{'f' if dtype == 'fp32' else 'e'}", *values)


def decode(data: bytes, dtype: str) -> list[float]:
    if dtype == "bf16":
        data = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))
    return [value for (value,) in struct.iter_unpack("<e" if dtype == "fp16" else "<f", data)]


def _samples(seed: int, dtype: str) -> list[float]:
    """Makes values of both signs over six decades, so that eps and subnormals matter."""
    draw = random.Random(seed).random
    values = [(2 * draw() - 1) * 10 ** (-6 * draw() ** 3) for _ in range(PERIOD)]
    values[5::37] = [0.0] * len(values[5::37])
    return decode(encode(values, dtype), dtype)


@functools.lru_cache(maxsize=None)
def initial_weights() -> list[float]:
    return _samples(0, "fp32")


@functools.lru_cache(maxsize=None)
def gradients(step: int, dtype: str) -> list[float]:
    return _samples(step, dtype)


def update(
    rule: str, step: int, weight: float, grad: float, momentum: float, squares: float
) -> tuple[float, float, float]:
    if rule in ("adam", "adagrad"):
        grad += WEIGHT_DECAY * weight
    else:
        weight -= LR * WEIGHT_DECAY * weight

    if rule == "adagrad":
        squares += grad**2
        weight -= LR * grad / (math.sqrt(squares) + EPS)
    elif rule == "lion":
        blend = BETA1 * momentum + (1 - BETA1) * grad
        weight -= math.copysign(LR, blend) if blend else 0.0
        momentum += (1 - BETA2) * (grad - momentum)
    else:
        momentum += (1 - BETA1) * (grad - momentum)
        squares += (1 - BETA2) * (grad**2 - squares)
        unbiased_momentum = momentum / (1 - BETA1**step)
        unbiased_squares = squares / (1 - BETA2**step)
        weight -= LR * unbiased_momentum / (math.sqrt(unbiased_squares) + EPS)
    return weight, momentum, squares


@functools.lru_cache(maxsize=None)
def final_state(rule: str, grad_dtype: str) -> State:
    state = State(initial_weights(), [0.0] * PERIOD, [0.0] * PERIOD)
    for step in range(1, STEPS + 1):
        elements = zip(state.weights, gradients(step, grad_dtype), state.momentum, state.squares)
        state = State(*map(list, zip(*(update(rule, step, *element) for element in elements))))
    return state
