"""Makes one report of the nodes' own: groups of like nodes, and each finding once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opdoctor.cluster import messages
from opdoctor.cluster.messages import fields, text
from opdoctor.compare.differences import comparable, profile_differences
from opdoctor.compare.profile import SIZES, Profile, profile_of, rows
from opdoctor.compare.saved import checked_report
from opdoctor.errors import InputError
from opdoctor.model.cluster import ClusterFinding, Group
from opdoctor.model.report import Finding, Severity
from opdoctor.model.trial import Stage

_SAME_SIZE = 0.05  # nodes of one make differ a little in what their firmware reserves
_STAGES = [stage.value for stage in Stage]


@dataclass(frozen=True)
class NodeReport:
    document: Mapping[str, Any]
    profile: Profile
    findings: tuple[Finding, ...]

    @property
    def alarms(self) -> tuple[tuple[int, str], ...]:
        raised = (f for f in self.findings if f.severity is not Severity.INFO and not f.waived)
        return tuple((finding.severity.rank, finding.id) for finding in raised)


def read_report(answer: Any) -> NodeReport:
    """Raises InputError."""
    if refusal := text(fields(answer).get("refusal")):
        raise InputError(refusal)
    try:
        document = checked_report(messages.shallow(fields(answer).get("report")))
    except InputError as error:
        raise InputError(f"its report cannot be read: {error}") from error
    findings = tuple(map(messages.finding, rows(document.get("findings"))[:64]))
    if document.get("passed") is not True and not any(f.fails(strict=True) for f in findings):
        raise InputError("its report cannot be read: it neither passes nor says why not")
    profile = {
        k[:80]: v[:400] if isinstance(v, str) else v for k, v in profile_of(document).items()
    }
    return NodeReport(document, profile, findings)


def _evened(profiles: Mapping[int, Profile]) -> dict[int, Profile]:
    """A size that is close to a more common one is taken for that one."""
    evened = {node: comparable(profile) for node, profile in profiles.items()}
    for key in SIZES:
        sizes = Counter(size for p in evened.values() if isinstance(size := p.get(key), int))
        kept: list[int] = []
        stands_for: dict[object, int] = {}
        for size, _ in sizes.most_common():
            close = (other for other in kept if abs(other - size) <= _SAME_SIZE * other)
            stands_for[size] = next(close, size)
            kept += [size] if stands_for[size] == size else []
        for profile in (p for p in evened.values() if p.get(key) in stands_for):
            profile[key] = stands_for[profile[key]]
    return evened


def group_nodes(reports: Mapping[int, NodeReport]) -> tuple[Group, ...]:
    """The usual group first: the largest, or among equals the healthiest, then the richest."""
    profiles = _evened({node: report.profile for node, report in reports.items()})
    alike: dict[object, list[int]] = {}
    for node in sorted(reports):
        alike.setdefault((frozenset(profiles[node].items()), reports[node].alarms), []).append(node)
    if not alike:
        return ()

    def standing(nodes: list[int]) -> tuple[int, ...]:
        profile = profiles[nodes[0]]
        amounts = map(profile.get, ("gpu_count", *SIZES))
        wealth = (n if isinstance(n, int) else 0 for n in amounts)
        features = str(profile.get("cpu_features", "")).split()
        return len(nodes), -len(reports[nodes[0]].alarms), *wealth, len(features)

    ranked = sorted(alike.values(), key=standing, reverse=True)
    # Again, since what is unknown on one side is no difference.
    merged: dict[Any, list[int]] = {}
    for nodes in ranked:
        differences = tuple(profile_differences(profiles[ranked[0][0]], profiles[nodes[0]]))
        merged.setdefault((differences, reports[nodes[0]].alarms), []).extend(nodes)
    return tuple(
        Group(
            tuple(sorted(nodes)),
            reports[nodes[0]].document.get("passed") is True,
            tuple(cause for _, cause in alarms),
            differences,
            reports[nodes[0]].profile,
        )
        for (differences, alarms), nodes in merged.items()
    )


def merged_findings(reports: Mapping[int, NodeReport]) -> Iterator[ClusterFinding]:
    """In the words of the first node that has it."""
    holders: dict[object, tuple[Finding, dict[int, None]]] = {}
    for node in sorted(reports):
        for finding in reports[node].findings:
            key = finding.id, finding.severity, finding.waived
            holders.setdefault(key, (finding, {}))[1][node] = None
    return (
        ClusterFinding(**vars(finding), nodes=tuple(nodes)) for finding, nodes in holders.values()
    )


def weakest_ops(reports: Mapping[int, NodeReport], nodes: int) -> tuple[Mapping[str, Any], ...]:
    """An op is compatible only if it is so on every node."""
    by_op: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for report in reports.values():
        named = {
            (text(op.get("provider")), text(op.get("name"))): op
            for op in rows(report.document.get("ops"))
        }
        for key, op in named.items():
            by_op.setdefault(key, []).append(op)

    def strength(op: Mapping[str, Any]) -> tuple[bool, bool, int]:
        reached = _STAGES.index(op["reached"]) if op.get("reached") in _STAGES else 0
        return op.get("compatible") is not False, op.get("compatible") is True, reached

    weakest = [(min(ops, key=strength), len(ops) == nodes) for ops in by_op.values()]
    return tuple(
        op if everywhere or op.get("compatible") is False else {**op, "compatible": None}
        for op, everywhere in weakest
    )
