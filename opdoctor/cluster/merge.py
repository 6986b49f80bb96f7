"""Makes one report of the nodes' own: groups of like nodes, and each finding once."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opdoctor.cluster.messages import Checked
from opdoctor.compare.differences import comparable, profile_differences
from opdoctor.compare.profile import SIZES, Profile, profile_of
from opdoctor.errors import InputError
from opdoctor.model.cluster import ClusterFinding, Group
from opdoctor.model.report import Finding, Severity
from opdoctor.model.saved import SavedOp, SavedReport, saved_report

_SAME_SIZE = 0.05  # nodes of one make differ a little in what their firmware reserves
_MOST_FINDINGS = 64


@dataclass(frozen=True)
class NodeReport:
    document: Mapping[str, Any]  # as it came, for the merged report to pass on
    saved: SavedReport
    profile: Profile
    findings: tuple[Finding, ...]

    @property
    def alarms(self) -> tuple[tuple[int, str], ...]:
        raised = (f for f in self.findings if f.severity is not Severity.INFO and not f.waived)
        return tuple((finding.severity.rank, finding.id) for finding in raised)


def read_report(answer: Checked) -> NodeReport:
    """Checks what a node sent. Raises InputError."""
    if answer.refusal:
        raise InputError(answer.refusal)
    try:
        saved = saved_report(answer.report)
        profile = {
            k[:80]: v[:400] if isinstance(v, str) else v for k, v in profile_of(saved).items()
        }
    except InputError as error:
        raise InputError(f"its report cannot be read: {error}") from error
    findings = saved.findings[:_MOST_FINDINGS]
    if not (saved.passed or any(finding.fails(strict=True) for finding in findings)):
        raise InputError("its report cannot be read: it neither passes nor says why not")
    return NodeReport(answer.report, saved, profile, findings)


def _evened(profiles: Mapping[int, Profile]) -> dict[int, Profile]:
    """Replaces each size that is close to a more common one with that one."""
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
    """Groups like nodes. The largest group is first, then the healthiest, then the richest."""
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
            reports[nodes[0]].saved.passed,
            tuple(cause for _, cause in alarms),
            differences,
            reports[nodes[0]].profile,
        )
        for (differences, alarms), nodes in merged.items()
    )


def merged_findings(reports: Mapping[int, NodeReport]) -> Iterator[ClusterFinding]:
    """Gives each finding once, in the words of the first node that has it."""
    holders: dict[object, tuple[Finding, dict[int, None]]] = {}
    for node in sorted(reports):
        for finding in reports[node].findings:
            key = finding.id, finding.severity, finding.waived
            holders.setdefault(key, (finding, {}))[1][node] = None
    return (
        ClusterFinding(**vars(finding), nodes=tuple(nodes)) for finding, nodes in holders.values()
    )


def weakest_ops(reports: Mapping[int, NodeReport], nodes: int) -> tuple[Mapping[str, Any], ...]:
    """Gives each op as it was on its worst node. It is compatible only if it is on all."""
    by_op: dict[tuple[str, str], dict[int, tuple[SavedOp, Mapping[str, Any]]]] = {}
    for node, report in reports.items():
        for op, row in zip(report.saved.ops, report.document.get("ops", ()), strict=True):
            by_op.setdefault((op.provider, op.name), {})[node] = op, row

    def strength(pair: tuple[SavedOp, object]) -> tuple[bool, bool, int]:
        return pair[0].compatible is not False, pair[0].compatible is True, pair[0].reached.rank

    weakest = [(*min(ops.values(), key=strength), len(ops) == nodes) for ops in by_op.values()]
    return tuple(
        row if everywhere or op.compatible is False else {**row, "compatible": None}
        for op, row, everywhere in weakest
    )
