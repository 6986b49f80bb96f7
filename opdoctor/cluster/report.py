"""Puts the merged report together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from opdoctor.cluster import findings
from opdoctor.cluster.findings import Fault
from opdoctor.cluster.launch import Launch
from opdoctor.cluster.merge import (
    NodeReport,
    group_nodes,
    merged_findings,
    read_report,
    weakest_ops,
)
from opdoctor.cluster.messages import Checked
from opdoctor.cluster.rounds import Loss
from opdoctor.errors import InputError
from opdoctor.knowledge.catalogue import built_in
from opdoctor.model.cluster import ClusterFinding, ClusterReport, Node, NodeState
from opdoctor.model.collective import Attempt
from opdoctor.model.comparison import NONE
from opdoctor.model.facts import Facts
from opdoctor.model.request import Request
from opdoctor.providers.registry import built_in_registry
from opdoctor.version import VERSION


@dataclass
class NodeResults:
    """Each node's report and name, or the reason why it gave none."""

    reports: dict[int, NodeReport] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)
    lost: dict[int, Loss] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, answers: Mapping[int, Checked]) -> NodeResults:
        results = cls()
        for node, answer in answers.items():
            try:
                results.reports[node] = read_report(answer)
            except InputError as error:
                results.refusals[node] = str(error)
        return results

    def cpu_features(self) -> dict[int, frozenset[str]]:
        """The CPU features of each node that has a provider which builds for its own CPU."""
        builders = [each.name for each in built_in_registry() if each.builds_for_this_cpu]
        profiles = {node: report.profile for node, report in self.reports.items()}
        return {
            node: frozenset(str(profile["cpu_features"]).split()) - {NONE}
            for node, profile in profiles.items()
            if "cpu_features" in profile
            and any(profile.get(name, NONE) != NONE for name in builders)
        }

    def state(self, node: int) -> NodeState:
        if node in self.lost or node in self.refusals:
            return NodeState.MISSING
        return NodeState.REPORTED if node in self.reports else NodeState.UNKNOWN


def _finding(fault: Fault, request: Request) -> ClusterFinding:
    diagnosis = fault.diagnosis
    finding = ClusterFinding(
        diagnosis.cause,
        fault.severity,
        diagnosis.summary,
        built_in().causes[diagnosis.cause].consequence,
        diagnosis.evidence,
        details=diagnosis.details,
        waived=diagnosis.cause in request.ignore,
        nodes=fault.nodes,
        fault=diagnosis.details.get("fault"),
    )
    # With no facts, because the remedy is for another machine than this one.
    return replace(
        finding, remedies=built_in_registry().adviser.remedies_for(finding, Facts(), request)
    )


def _order(finding: ClusterFinding) -> tuple[bool, int, int]:
    return finding.waived, finding.severity.rank, built_in().rank(finding.id)


def cluster_report(
    launch: Launch,
    request: Request,
    results: NodeResults,
    faults: Iterable[Fault] = (),
    attempts: Iterable[Attempt] = (),
) -> ClusterReport:
    reports, groups = results.reports, group_nodes(results.reports)
    faults = (
        *findings.missing(results.lost),
        *findings.unchecked(results.refusals),
        *faults,
    )
    faults += tuple(findings.differing(groups, faults))
    found = (*merged_findings(reports), *(_finding(fault, request) for fault in faults))
    names = {**results.names, **dict(enumerate(launch.names))}
    return ClusterReport(
        VERSION,
        launch.launcher,
        launch.node,
        tuple(
            Node(node, names.get(node) or None, results.state(node)) for node in range(launch.nodes)
        ),
        groups,
        tuple(attempts),
        reports[groups[0].nodes[0]].document["facts"] if groups else {},
        weakest_ops(reports, launch.nodes),
        tuple(sorted(found, key=_order)),
        request.strict,
    )
