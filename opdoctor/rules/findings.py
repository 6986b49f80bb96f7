"""Turns cases into findings, and trials into op rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from opdoctor.knowledge.catalogue import causes
from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding, Op, Part
from opdoctor.model.request import Depth, Request
from opdoctor.model.trial import Installed, Observations, Provider, Step, Trial
from opdoctor.rules.evidence import Evidence, gather, unproven
from opdoctor.rules.failures import GENERIC_CAUSES
from opdoctor.rules.need import needed_trials

_MOST_EVIDENCE = 24


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _evidence(cause: str, case: Evidence) -> tuple[str, ...]:
    predicted = [diagnosis for diagnosis in case.diagnoses if not diagnosis.observed]
    observed = [diagnosis for diagnosis in case.diagnoses if diagnosis.observed]
    lines = [line for diagnosis in predicted for line in (diagnosis.summary, *diagnosis.evidence)]
    # One failure stands for all that share a known cause. Unexplained ones may differ.
    lines = [*_unique(lines)[: _MOST_EVIDENCE // 2], *(observed[0].evidence if observed else ())]
    for other in observed[1:] if cause in GENERIC_CAUSES else ():
        lines.append(f"{other.details['subject']}: {other.evidence[0]}")
    return _unique(line for line in lines if line != case.diagnoses[0].summary)[:_MOST_EVIDENCE]


def _finding(cause: str, case: Evidence, needed: set[Trial], request: Request) -> Finding:
    details = {k: v for diagnosis in reversed(case.diagnoses) for k, v in diagnosis.details.items()}
    # Remedies are for the needed ops, if it concerns any.
    if subjects := [trial for trial in case.concerned if trial in needed] or case.concerned:
        theirs = [trial for trial in subjects if trial.provider is not Provider.BUNDLED]
        first = (theirs or subjects)[0]
        details["ops"] = " ".join(_unique(t.op for t in subjects if t.provider is first.provider))
        details["provider"] = first.provider.value
        if first.reuses_build:
            details["installed"] = first.installed.value
    summary = case.diagnoses[0].summary
    return Finding(
        id=cause,
        severity=min(case.severities, key=lambda severity: severity.rank),
        summary=summary[0].upper() + summary[1:] if summary.startswith(("the ", "a ")) else summary,
        consequence=causes()[cause].consequence,
        evidence=_evidence(cause, case),
        blocks=_unique(f"{trial.provider.value}/{trial.op}" for trial in case.blocked),
        details=details,
        waived=cause in request.ignore,
    )


def _part(trial: Trial, cases: Mapping[str, Evidence]) -> Part:
    # An op that ran correctly and could not be saved is still a compatible op.
    unsaved = trial.failure is not None and trial.failure.step is Step.KEEP
    blockers = tuple(cause for cause, case in cases.items() if trial in case.blocked)
    compatible: bool | None = None
    if blockers and not unsaved:
        compatible = False
    elif trial.reached.rank >= trial.goal.rank:
        compatible = True
    note = trial.note
    if blockers:
        note = blockers[0]
    return Part(trial.part, trial.installed, compatible, trial.reached, note, trial.artefact)


def _op(trials: Sequence[Trial], cases: Mapping[str, Evidence], needed: set[Trial]) -> Op:
    parts = tuple(_part(trial, cases) for trial in trials)
    verdicts = {part.compatible for part in parts}
    installed = {part.installed for part in parts}
    return Op(
        name=trials[0].op,
        provider=trials[0].provider,
        installed=installed.pop() if len(installed) == 1 else Installed.NO,
        compatible=False if False in verdicts else None if None in verdicts else True,
        reached=min((part.reached for part in parts), key=lambda stage: stage.rank),
        findings=tuple(cause for cause, case in cases.items() if set(trials) & set(case.concerned)),
        needed=bool(needed.intersection(trials)),
        parts=parts,
    )


def _order(cause: str, case: Evidence) -> tuple[int, bool, int]:
    """Within a severity, what stops an op comes before what might."""
    return (
        min(severity.rank for severity in case.severities),
        not case.blocked and bool(case.concerned),
        causes()[cause].rank,
    )


def judge(
    facts: Facts, request: Request, observed: Observations, *, final: bool = True
) -> tuple[tuple[Op, ...], tuple[Finding, ...]]:
    """Not `final` while ops have yet to be compiled, so that they are not faulted for that."""
    trials = observed.trials
    needed = needed_trials(trials, facts, request)
    cases = gather(facts, request, observed, needed)
    if final and request.depth is Depth.CHECK and (case := unproven(cases, needed, trials)):
        cases["op-unproven"] = case
    cases = dict(sorted(cases.items(), key=lambda item: _order(*item)))
    keys = dict.fromkeys(trial.key for trial in trials)
    ops = tuple(_op([t for t in trials if t.key == key], cases, needed) for key in keys)
    return ops, tuple(_finding(cause, case, needed, request) for cause, case in cases.items())
