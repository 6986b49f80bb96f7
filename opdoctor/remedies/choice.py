"""Chooses one remedy for each finding, so that no two undo each other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from opdoctor.model import versions
from opdoctor.model.facts import Facts, known
from opdoctor.model.report import Finding, Kind, PlanStep, Remedy, Scope

_NOTHING_KNOWN = Remedy("opdoctor knows no remedy for this", Scope.USER, kind=Kind.INQUIRY)


def best_first(remedies: Iterable[Remedy], facts: Facts) -> list[Remedy]:
    """Sorts remedies: fixes first, then those that this user can apply, then as listed."""
    is_root = facts.host.value is not None and facts.host.value.is_root
    return sorted(
        remedies, key=lambda r: (list(Kind).index(r.kind), r.scope is Scope.ROOT and not is_root)
    )


def _changes_torch(finding: Finding) -> bool:
    fixes = [remedy for remedy in finding.remedies if remedy.kind is Kind.FIX]
    is_forced = bool(fixes) and fixes[0].replaces == "torch"
    return is_forced and (finding.fails() or fixes[0].torch_cuda is not None)


def torch_changes_first(findings: Sequence[Finding]) -> set[str]:
    """The ids of the findings about a toolkit that has to suit a torch which is on its way out."""
    if not any(map(_changes_torch, findings)):
        return set()
    about_the_toolkit = (f for f in findings if any(r.replaces == "toolkit" for r in f.remedies))
    return {finding.id for finding in about_the_toolkit if not _changes_torch(finding)}


def _with_torch_for(facts: Facts, cuda: str) -> Facts:
    torch = facts.torch.value
    return replace(facts, torch=known(replace(torch, cuda=cuda), "planned")) if torch else facts


def _suits(facts: Facts, cuda: str | None) -> bool:
    nvcc = facts.toolkit and facts.toolkit.version
    return cuda is None or versions.major(nvcc or "") == versions.major(cuda)


def _joined(step: PlanStep, other: PlanStep) -> PlanStep:
    alternatives = dict.fromkeys((*step.alternatives, other.remedy, *other.alternatives))
    return PlanStep(
        f"{step.reason}; also: {other.reason}",
        tuple(dict.fromkeys((*step.findings, *other.findings))),
        step.remedy,
        tuple(remedy for remedy in alternatives if remedy.commands != step.remedy.commands),
    )


def _rival(steps: Sequence[PlanStep], remedy: Remedy) -> PlanStep | None:
    """The step that does the same, or replaces the same thing."""
    for step in steps:
        is_same = (step.remedy.summary, step.remedy.commands) == (remedy.summary, remedy.commands)
        if is_same or (remedy.replaces and step.remedy.replaces == remedy.replaces):
            return step
    return None


def add_untried(
    tried: Sequence[PlanStep],
    findings: Sequence[Finding],
    facts: Facts,
    advise: Callable[[Finding, Facts], Sequence[Remedy]],
) -> list[PlanStep]:
    steps, waiting = list(tried), torch_changes_first(findings)
    for finding in sorted(findings, key=lambda finding: not _changes_torch(finding)):
        remedies = finding.remedies
        new_torch = next((s for s in steps if s.remedy.replaces == "torch"), None)
        if new_torch and finding.id in waiting:
            cuda = new_torch.remedy.torch_cuda
            if finding.id == "cuda-version-mismatch" and _suits(facts, cuda):
                remedies = (new_torch.remedy,)
            else:
                planned = _with_torch_for(facts, cuda) if cuda else facts
                # What is on hand came with the torch that goes.
                remedies = tuple(
                    r
                    for r in advise(finding, planned)
                    if r.replaces == "toolkit" and not r.harmless
                )
        chosen, *others = best_first(remedies, facts) or [_NOTHING_KNOWN]
        step = PlanStep(finding.summary, (finding.id,), chosen, tuple(others))
        rival = _rival(steps, chosen)
        if rival is None:
            steps.append(step)
        elif rival in tried and finding.fails():  # which has been seen not to be enough
            steps[steps.index(rival)] = _joined(
                step, replace(rival, remedy=chosen, alternatives=())
            )
        else:
            steps[steps.index(rival)] = _joined(rival, step)
    return steps


def in_order(steps: Iterable[PlanStep]) -> tuple[PlanStep, ...]:
    """Sorts steps, least invasive first. What compiles waits for the rest, torch above all."""

    def place(step: PlanStep) -> tuple[bool, int, bool]:
        remedy = step.remedy
        return remedy.builds, list(Scope).index(remedy.scope), remedy.replaces != "torch"

    steps = sorted(steps, key=place)
    chosen = [step.remedy for step in steps]
    return tuple(
        replace(step, alternatives=tuple(r for r in step.alternatives if r not in chosen))
        for step in steps
    )
