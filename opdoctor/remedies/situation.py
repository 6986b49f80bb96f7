"""What a remedy is being written for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding
from opdoctor.model.request import Request


@dataclass(frozen=True)
class Situation:
    facts: Facts
    request: Request
    finding: Finding


# Gives the value of the `{name}` that it is named after, or None when there is none here.
Value = Callable[[Situation], str | None]
