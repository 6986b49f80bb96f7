"""The findings that no single node can make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opdoctor.cluster.inquiry import NetworkMap
from opdoctor.cluster.launch import Launch
from opdoctor.cluster.network import REFUSED, is_loopback
from opdoctor.cluster.rounds import Loss
from opdoctor.cluster.store import StoreError
from opdoctor.model.cluster import Group
from opdoctor.model.collective import GLOO, NCCL
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.report import Severity
from opdoctor.model.text import listed, numbered
from opdoctor.model.trial import Step
from opdoctor.providers.registry import built_in_registry
from opdoctor.rules import collective
from opdoctor.rules.collective import NETWORK

_MOST_EVIDENCE = 4


@dataclass(frozen=True)
class Fault:
    nodes: tuple[int, ...]
    diagnosis: Diagnosis
    severity: Severity = Severity.ERROR


def _who(nodes: Iterable[int]) -> str:
    return numbered("node", nodes)


def _by_value(values: Mapping[int, str]) -> dict[str, tuple[int, ...]]:
    holders: dict[str, list[int]] = {}
    for node, value in sorted(values.items()):
        holders.setdefault(value, []).append(node)
    return {value: tuple(nodes) for value, nodes in holders.items()}


def missing(lost: Mapping[int, Loss]) -> Iterator[Fault]:
    for why, nodes in _by_value({node: loss.why for node, loss in lost.items()}).items():
        summary, details = f"{_who(nodes).capitalize()} {why}", {"fault": lost[nodes[0]].fault}
        yield Fault(nodes, Diagnosis("node-missing", summary, details=details))


def unchecked(refusals: Mapping[int, str]) -> Iterator[Fault]:
    for why, nodes in _by_value(refusals).items():
        summary = f"{_who(nodes).capitalize()} could not be checked: {why}"
        yield Fault(nodes, Diagnosis("node-missing", summary, details={"fault": "unchecked"}))


def differing(groups: Sequence[Group], faults: Sequence[Fault]) -> Iterator[Fault]:
    """Finds the nodes that are unlike the others, and have no finding that says more."""
    telling = (
        f for f in faults if f.diagnosis.details.get("fault") in ("interface", "shared-cache")
    )
    named = {node for fault in telling for node in fault.nodes}
    odd = [
        group
        for group in groups[1:]
        if group.differences and set(group.findings) <= set(groups[0].findings)
        if not named.issuperset(group.nodes)
    ]
    for matters, severity in ((True, Severity.WARNING), (False, Severity.INFO)):
        those = [g for g in odd if any(d.reason for d in g.differences) is matters]
        nodes = tuple(sorted(node for group in those for node in group.nodes))
        differences = [d for group in those for d in group.differences if d.reason or not matters]
        labels = list(dict.fromkeys(difference.label for difference in differences))
        if those:
            verb = "differs" if len(nodes) == 1 else "differ"
            summary = f"{_who(nodes).capitalize()} {verb} from the others in {listed(labels[:8])}"
            reasons = dict.fromkeys(f"{d.label}: {d.reason}" for d in differences if d.reason)
            yield Fault(nodes, Diagnosis("node-differs", summary, tuple(reasons)[:2]), severity)


def poorer_cpus(
    features: Mapping[int, frozenset[str]], sharers: Mapping[int, Sequence[int]]
) -> Iterator[Fault]:
    pairs = [(node, other) for node, others in sharers.items() for other in others]
    lacks: dict[int, set[str]] = {}
    for node, other in (*pairs, *(pair[::-1] for pair in pairs)):
        lacks.setdefault(node, set()).update(features[other] - features[node])
    for what, nodes in _by_value(
        {n: listed(sorted(some)) for n, some in lacks.items() if some}
    ).items():
        summary = f"The op cache is shared between nodes that have {what} and {_who(nodes)} without"
        evidence = tuple(
            f"{provider.title} builds its CPU ops with -march=native, on whichever node is first."
            for provider in built_in_registry()
            if provider.builds_for_this_cpu
        )
        diagnosis = Diagnosis("illegal-instruction", summary, evidence, {"fault": "shared-cache"})
        yield Fault(nodes, diagnosis, Severity.WARNING)


def _what_is_wrong(network_map: NetworkMap, node: int) -> str | None:
    """Says what is wrong with the address that a node's gloo listens on."""
    chosen = network_map.gloo[node]
    if chosen.address is None:
        return f"GLOO_SOCKET_IFNAME names {chosen.interface}, which is missing or has no address"
    if is_loopback(chosen.address):
        return f"gloo listens on {chosen.address}, which is loopback"
    if node in network_map.astray() and network_map.blocked_to(node, chosen):
        return f"gloo listens on {chosen.interface}, where other nodes cannot reach it"
    return None


def _blocked_ports(
    network_map: NetworkMap, severity: Severity, shown: tuple[str, ...]
) -> Iterator[Fault]:
    blocked = {node: network_map.blocked_to(node, end) for node, end in network_map.joining.items()}
    pairs = {frozenset((node, other)) for node, others in blocked.items() for other in others}
    if not pairs:
        return
    tally = Counter(node for pair in pairs for node in pair)
    nodes, (worst, times) = tuple(sorted(tally)), tally.most_common(1)[0]
    summary = f"Ports are blocked between {_who(nodes)}"
    if times == len(pairs) > 1:
        nodes = (worst,)
        summary = f"Ports are blocked between node {worst} and {_who(set(tally) - {worst})}"
    evidence = [
        f"from {_who(others)} to node {node} at {network_map.joining[node].address}: {why}"
        for node in sorted(blocked, key=lambda node: (-len(blocked[node]), node))
        for why, others in _by_value(blocked[node]).items()
    ]
    lines = (*evidence[:_MOST_EVIDENCE], *shown[:1])
    yield Fault(nodes, Diagnosis(NETWORK, summary, lines, {"fault": "ports"}), severity)


def _per_interface(network_map: NetworkMap, nodes: Iterable[int], fault: Fault) -> Iterator[Fault]:
    """Splits a fault by the name of the interface, so that each has one command."""
    names = {
        n: name
        for n in nodes
        if n in network_map.joining and (name := network_map.joining[n].interface)
    }
    for name, those in _by_value(names).items():
        diagnosis = fault.diagnosis
        if diagnosis.details.get("backend") == GLOO:
            wrongs = {
                n: _what_is_wrong(network_map, n) or "gloo is on another network" for n in those
            }
            lines = [f"{_who(some)}: {wrong}" for wrong, some in _by_value(wrongs).items()]
            summary = f"gloo picks the wrong network interface on {_who(those)}"
            evidence = (*lines[:_MOST_EVIDENCE], *diagnosis.evidence)
            diagnosis = replace(diagnosis, summary=summary, evidence=evidence)
        details = {**diagnosis.details, "interface": name}
        yield Fault(those, replace(diagnosis, details=details), fault.severity)


def of_the_network(network_map: NetworkMap) -> Iterator[Fault]:
    attempts = network_map.attempts
    firsts = [attempt for attempt in attempts if not attempt.settings]
    failed = [attempt for attempt in firsts if not attempt.passed]
    # A block that the job's own backend got past may yet stop a connection made the other way.
    severity = Severity.ERROR if failed and failed[-1] is firsts[-1] else Severity.WARNING
    shown = collective.evidence_of(failed[-1], with_nodes=True) if failed else ()
    ports = list(_blocked_ports(network_map, severity, shown))
    # Traffic that has a network of its own does not need the master's.
    is_elsewhere = not failed and len(network_map.astray()) == len(network_map.joining)
    yield from () if is_elsewhere else ports
    wrong = [node for node in network_map.astray() if _what_is_wrong(network_map, node)]
    job_uses_gloo = len(firsts) == 1
    if job_uses_gloo and not failed and len(network_map.joining) > 1:
        reason = "gloo passed only because of which side happens to open each connection"
        details = {"backend": GLOO, "fault": "interface"}
        fault = Fault((), Diagnosis(NETWORK, "", (reason,), details), Severity.WARNING)
        yield from _per_interface(network_map, wrong, fault)
    for first in failed:
        for diagnosis in collective.of_backend(attempts, first.backend, with_nodes=True):
            loud = [m.node for m in first.mishaps if not m.hung] or [m.node for m in first.mishaps]
            fault = Fault(tuple(loud), diagnosis, collective.severity_of(attempts, first.backend))
            if "other_interface" in diagnosis.details:
                nodes = network_map.joining if first.backend == NCCL else network_map.astray()
                yield from _per_interface(network_map, nodes, fault)
            elif first.backend == GLOO and wrong and diagnosis.cause == NETWORK:
                details = {**diagnosis.details, "fault": "interface"}
                unproven = replace(diagnosis, evidence=(), details=details)
                yield from _per_interface(network_map, wrong, replace(fault, diagnosis=unproven))
            elif not ports or diagnosis.cause != NETWORK:
                yield fault


def cut_off(launch: Launch, error: StoreError, knock: str | None) -> Fault:
    """Explains why the store cannot be used. `knock` is why a plain connection fails."""
    node, evidence, port = (launch.node,), (str(error),), {"port": str(launch.port)}
    if error.step is Step.IMPORT:
        summary = f"Node {launch.node} cannot join the others: torch.distributed does not import"
        return Fault(node, Diagnosis("node-missing", summary, evidence, {"fault": "no-torch"}))
    if launch.hosts_store and error.step is Step.LOAD:
        is_taken = knock is None or "in use" in str(error)
        summary = f"Port {launch.port} is {'in use' if is_taken else 'not allowed'} on node 0"
        return Fault((0,), Diagnosis("port-in-use", summary, evidence, port))
    if error.step is Step.RUN:
        summary = "Node 0 went away before the merged report"
        return Fault((0,), Diagnosis("node-missing", summary, evidence, {"fault": "silent"}))
    if knock is None and not launch.agent_has_store:
        summary = f"Another program answers at {launch.master}"
        return Fault((0,), Diagnosis("port-in-use", summary, evidence, port))
    summary = f"Node {launch.node} cannot reach the master at {launch.master}: {knock}"
    if knock in (None, REFUSED):
        why = "it never started, its torch is broken, or this is not its address"
        summary = f"Node 0 does not answer at {launch.master}: {why}"
        node = (0,)
    return Fault(node, Diagnosis(NETWORK, summary, evidence, {"fault": "master"}))
