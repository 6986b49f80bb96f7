"""The result of `cluster`. Nodes go by their rank, counted from 0."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from opdoctor.model.collective import Attempt
from opdoctor.model.comparison import Difference
from opdoctor.model.report import Finding


class NodeState(Enum):
    REPORTED = "reported"
    MISSING = "missing"
    UNKNOWN = "unknown"  # to a node that was cut off


@dataclass(frozen=True)
class Node:
    rank: int
    name: str | None
    state: NodeState


@dataclass(frozen=True)
class Group:
    nodes: tuple[int, ...]
    passed: bool
    findings: tuple[str, ...]  # the ids of its errors and warnings
    differences: tuple[Difference, ...]  # from the first group, which is the `working` side
    profile: Mapping[str, str | int]


@dataclass(frozen=True)
class ClusterFinding(Finding):
    nodes: tuple[int, ...] = ()
    fault: str | None = None  # tells the kinds of one cause apart


@dataclass(frozen=True)
class ClusterReport:
    opdoctor_version: str
    launcher: str
    written_by: int
    nodes: tuple[Node, ...]
    groups: tuple[Group, ...]  # the usual one first
    collectives: tuple[Attempt, ...]
    facts: Mapping[str, Any]  # of a usual node, as it sent them
    ops: tuple[Mapping[str, Any], ...]  # each from the node where it did worst
    findings: tuple[ClusterFinding, ...]
    strict: bool = False

    @property
    def failures(self) -> tuple[ClusterFinding, ...]:
        return tuple(finding for finding in self.findings if finding.fails(strict=self.strict))

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def verdict(self) -> str:
        return "OK" if self.passed else "FAIL"
