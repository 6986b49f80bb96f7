"""What failed collectives, and the retries that passed, say about the cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdoctor.knowledge.catalogue import built_in
from opdoctor.knowledge.entries import Trait
from opdoctor.logs.causes import causes_shown
from opdoctor.model.collective import GLOO, INTERFACE, NAMES, NCCL, NO_P2P, Attempt
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.text import numbered

NETWORK = "nccl-network"
_MOST_MISHAPS = 3


def evidence_of(attempt: Attempt, *, with_nodes: bool) -> tuple[str, ...]:
    nodes: dict[str, list[int]] = {}
    for mishap in attempt.mishaps:
        nodes.setdefault(f"{mishap.activity}: {mishap.message}", []).append(mishap.node)
    places = {what: f" on {numbered('node', those)}" * with_nodes for what, those in nodes.items()}
    lines = [f"{NAMES[attempt.backend]}{place}, {what}" for what, place in places.items()]
    return tuple(lines[:_MOST_MISHAPS])


def _deeper_causes(attempt: Attempt) -> Iterator[Diagnosis]:
    """Finds what NCCL's own messages can show, and no retry cures."""
    summary = f"{NAMES[attempt.backend]}'s first collective fails"
    for match in causes_shown("\n".join(mishap.output for mishap in attempt.mishaps[:16])):
        if built_in().has(match.cause, Trait.STOPS_COLLECTIVES):
            yield Diagnosis(match.cause, summary, (match.line.text,))


def of_backend(attempts: Sequence[Attempt], backend: str, *, with_nodes: bool) -> list[Diagnosis]:
    """Diagnoses one backend, with no severity yet. The detail `fault` gives its kind."""
    tried = [attempt for attempt in attempts if attempt.backend == backend]
    if not tried or tried[0].passed:
        return []
    first, worked, name = tried[0], tried[-1].settings if tried[-1].passed else (), NAMES[backend]
    deeper = list(_deeper_causes(first))
    if deeper and not worked:
        return deeper
    gloo_works = any(attempt.backend == GLOO and attempt.passed for attempt in attempts)
    fails = "hangs" if all(mishap.hung for mishap in first.mishaps) else "fails"
    cause, fault = NETWORK, backend
    summary = f"{name} {fails} at its first collective"
    if worked == (INTERFACE,):
        fault, summary = "interface", f"{name} {fails} on the network interface that it picks"
    elif worked == (NO_P2P,):
        cause, summary = "nccl-p2p", f"NCCL {fails} unless peer-to-peer transfers are off"
    elif backend == NCCL and gloo_works:
        summary = f"NCCL {fails} where gloo works"
    retries = (f"with {a.changes} it {'passed' if a.passed else 'failed'}" for a in tried[1:])
    details = {
        "backend": backend,
        "fault": fault,
        "worked": "several" if worked[1:] else "".join(worked),
    }
    details |= {"p2p": "off"} if NO_P2P in worked else {}
    details |= {"other_interface": "helps"} if INTERFACE in worked else {}
    if all(a.passed for a in attempts if a.backend == GLOO) and gloo_works:
        details["gloo"] = "works"
    evidence = (*evidence_of(first, with_nodes=with_nodes), *retries)
    return [*deeper, Diagnosis(cause, summary, evidence, details)]


def severity_of(attempts: Sequence[Attempt], backend: str) -> Severity:
    """Rates a backend's failure. A job on GPUs uses gloo only for side tasks, if at all."""
    uses_nccl = any(attempt.backend == NCCL for attempt in attempts)
    return Severity.WARNING if backend == GLOO and uses_nccl else Severity.ERROR


def collectives(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    attempts = facts.collectives.value or ()
    for backend in (NCCL, GLOO):  # where both fail, the first one's remedies are given
        for diagnosis in of_backend(attempts, backend, with_nodes=False):
            severity = severity_of(attempts, backend)
            details = {**diagnosis.details, "interface": "lo"}
            yield replace(diagnosis, details=details, otherwise=severity)


RULES = (collectives,)
