"""What a remedy is being written for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding
from opdoctor.model.request import Depth, Request


@dataclass(frozen=True)
class Situation:
    facts: Facts
    request: Request
    finding: Finding

    @property
    def is_log(self) -> bool:
        return self.request.depth is Depth.LOG


class NoSafeCommand(Exception):
    """Any command could do harm here. The message says in words what to do instead."""


# Gives the value of the `{name}` that it is named after, or None when there is none here.
Value = Callable[[Situation], str | None]
