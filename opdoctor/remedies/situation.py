"""What a remedy is being written for."""

from dataclasses import dataclass

from opdoctor.knowledge.entries import Cause
from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding
from opdoctor.model.request import Command, Request


@dataclass(frozen=True)
class Situation:
    facts: Facts
    request: Request
    finding: Finding
    cause: Cause
    knows_little: bool = False  # no more than a log would tell, although it happened here

    @property
    def is_log(self) -> bool:
        return self.request.command is Command.EXPLAIN

    @property
    def ops(self) -> list[str]:
        """The ops that the remedies are for."""
        return self.finding.details.get("ops", "").split()


class NoSafeCommand(Exception):
    """Any command could do harm here. The message says in words what to do instead."""
