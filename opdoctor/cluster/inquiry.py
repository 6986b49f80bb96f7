"""What the coordinator has the nodes try, once each has been checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opdoctor.cluster.messages import NOWHERE, Checked, Listening, Order
from opdoctor.cluster.network import Endpoint, is_loopback
from opdoctor.cluster.rounds import Coordinator
from opdoctor.model.collective import GLOO, INTERFACE, NCCL, Attempt, RankFailure
from opdoctor.trials.collective import nccl_retries, until_one_passes
from opdoctor.trials.progress import Progress


@dataclass
class NetworkMap:
    """What each node's addresses are, which connections fail, and which collectives ran."""

    joining: dict[int, Endpoint] = field(default_factory=dict)  # on the master's network
    gloo: dict[int, Endpoint] = field(default_factory=dict)  # where gloo listens
    # Why a node could not connect to another, by the other and the address that was tried.
    blocked: dict[tuple[int, str], dict[int, str]] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)

    def astray(self) -> list[int]:
        """Lists the nodes whose gloo is not on the master's network."""
        return [
            n
            for n, own in self.joining.items()
            if own.interface and own.address != self.gloo[n].address
        ]

    def blocked_to(self, node: int, end: Endpoint) -> Mapping[int, str]:
        return self.blocked.get((node, end.address or ""), {})


def _visit_each_other(coordinator: Coordinator, nodes: list[int], network_map: NetworkMap) -> None:
    sources = (coordinator.hellos[node].source for node in nodes if node)
    peer = next((end for end in sources if end.address and not is_loopback(end.address)), NOWHERE)
    located = coordinator.ask(nodes, Order("locate", peer=peer), "the network trial")
    beacons: list[Listening] = []
    for node, answer in located.items():
        network_map.joining[node], network_map.gloo[node] = answer.joining, answer.gloo
        hello = coordinator.hellos[node]
        for address, end in {end.address: end for end in (answer.joining, answer.gloo)}.items():
            if address and not is_loopback(address):
                beacons.append(Listening(node, end, hello.port, hello.token))
    visited = coordinator.ask(nodes, Order("visit", beacons=tuple(beacons)), "the network trial")
    for node, answer in visited.items():
        for at, reason in (pair for pair in answer.unreached if pair[0] < len(beacons)):
            target = beacons[at].node, beacons[at].end.address or ""
            network_map.blocked.setdefault(target, {})[node] = reason[:100]


def try_the_network(
    coordinator: Coordinator, checks: Mapping[int, Checked], progress: Progress
) -> NetworkMap:
    network_map, nodes = NetworkMap(), sorted(checks)
    gpus = {node: checks[node].gpus for node in nodes}
    is_alone = coordinator.launch.nodes == 1

    def attempt(backend: str, settings: tuple[str, ...]) -> Attempt | None:
        wanted = gpus if backend == NCCL else dict.fromkeys(nodes, 2 if is_alone else 1)
        counts = {node: n for node, n in wanted.items() if n and node not in coordinator.lost}
        if len(counts) < (1 if is_alone else 2):
            return None
        progress("cluster", f"{'retrying' if settings else 'trying'} a collective over {backend}")
        listed = [counts.get(node, 0) for node in range(coordinator.launch.nodes)]
        order = Order("collective", backend=backend, settings=settings, counts=tuple(listed))
        answers = coordinator.ask(counts, order, "a collective", lambda answer: not answer.passed)
        lacking = [node for node, answer in answers.items() if answer.lacks_backend]
        if lacking and backend == GLOO:
            return None
        gpus.update(dict.fromkeys(lacking, 0))
        if lacking or len(answers) < len(counts):  # that was no trial of the others
            return attempt(backend, settings)
        failed = sorted((a.hung, n, a) for n, a in answers.items() if not a.passed)
        mishaps = [RankFailure(n, hung, a.activity, a.message, a.output) for hung, n, a in failed]
        return Attempt(backend, settings, sum(listed), not mishaps, tuple(mishaps))

    progress("cluster", "connecting each node to each other", brief=True)
    _visit_each_other(coordinator, nodes, network_map)
    # A retry costs a whole deadline, so none is made on a network that is seen to be blocked.
    is_open = not any(
        network_map.blocked_to(node, end) for node, end in network_map.joining.items()
    )
    network_map.attempts += until_one_passes(
        attempt, GLOO, [(INTERFACE,)] if network_map.astray() and is_open else []
    )
    retries = nccl_retries(several_gpus=max(gpus.values()) > 1, several_nodes=not is_alone)
    network_map.attempts += until_one_passes(attempt, NCCL, retries if is_open else [])
    return network_map


def cache_sharers(
    coordinator: Coordinator, features: Mapping[int, frozenset[str]]
) -> dict[int, list[int]]:
    """Finds, for each node, the nodes with other CPU features that share its op cache."""
    if len(set(features.values())) < 2:
        return {}
    samples = {kind: node for node, kind in sorted(features.items(), reverse=True)}.values()
    tokens = {coordinator.hellos[node].token: node for node in samples}
    coordinator.ask(samples, Order("mark"), "the cache trial")
    seen = coordinator.ask(features, Order("look", tokens=tuple(tokens)), "the cache trial")
    return {node: [tokens[t] for t in found.tokens if t in tokens] for node, found in seen.items()}
