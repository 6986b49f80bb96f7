"""The result of `diff`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    key: str
    label: str
    working: str
    failing: str
    reason: str | None  # why it can matter; None for noise


@dataclass(frozen=True)
class Comparison:
    working: str  # the files
    failing: str
    differences: tuple[Difference, ...]  # the likeliest culprit first
    hidden: int = 0  # noise that was left out
    one_sided: tuple[str, ...] = ()  # what only one report tells, and so was not compared
