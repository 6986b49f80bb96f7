"""Weighs diagnoses against trials and the job's needs, into op rows and findings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from opdoctor.knowledge.catalogue import causes
from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding, Op, Part, Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import Failure, Installed, Need, Provider, Step, Trial
from opdoctor.rules import cuda_toolkit, gpu, machine, toolchain
from opdoctor.rules.diagnosis import Diagnosis
from opdoctor.rules.failures import UNEXPLAINED, diagnose
from opdoctor.rules.need import is_needed

RULES = (*machine.RULES, *toolchain.RULES, *cuda_toolkit.RULES, *gpu.RULES)


@dataclass
class _Case:
    """Everything that points to one cause."""

    diagnoses: list[Diagnosis] = field(default_factory=list)
    severities: list[Severity] = field(default_factory=list)
    concerned: list[Trial] = field(default_factory=list)
    blocked: list[Trial] = field(default_factory=list)


def _label(trial: Trial) -> str:
    name = trial.op if trial.part == "kernel" else f"{trial.op}'s {trial.part.replace('_', '-')}"
    return f"{'The bundled' if trial.provider is Provider.BUNDLED else 'DeepSpeed'} {name}"


def _import_diagnosis(failure: Failure) -> Diagnosis:
    diagnosis = diagnose("torch", failure)
    if diagnosis.cause in UNEXPLAINED or diagnosis.cause.startswith("op-"):
        diagnosis = replace(diagnosis, cause="torch-import-failed")
    return replace(diagnosis, needs=(Need.TORCH,), otherwise=Severity.ERROR)


class _Judge:
    def __init__(self, facts: Facts, request: Request, trials: Sequence[Trial]) -> None:
        self._facts, self._request, self._trials = facts, request, trials
        self.cases: dict[str, _Case] = {}

    def needed(self, trial: Trial) -> bool:
        return is_needed(trial, self._facts, self._request)

    def _add(self, diagnosis: Diagnosis, trials: Sequence[Trial]) -> None:
        severities = [diagnosis.if_needed for trial in trials if self.needed(trial)]
        severities += [diagnosis.otherwise] if diagnosis.otherwise else []
        if not severities:
            return
        case = self.cases.setdefault(diagnosis.cause, _Case())
        case.diagnoses.append(diagnosis)
        case.severities += severities
        case.concerned += trials
        case.blocked += trials if diagnosis.certain else []

    def weigh(self, predictions: Sequence[Diagnosis]) -> None:
        observed = {t: diagnose(_label(t), t.failure) for t in self._trials if t.failure}
        seen_causes = {diagnosis.cause for diagnosis in observed.values()}
        for prediction in predictions:
            concerned = [trial for trial in self._trials if prediction.concerns(trial)]
            if any(trial.reached.rank >= prediction.stage.rank for trial in concerned):
                # Observed beats predicted, but its words may still explain another op's failure.
                if prediction.cause in seen_causes:
                    self._add(replace(prediction, otherwise=Severity.INFO), [])
                continue
            self._add(prediction, concerned)
            for trial in concerned if prediction.certain else ():
                if trial in observed and observed[trial].cause in UNEXPLAINED:
                    observed[trial] = replace(observed[trial], cause=prediction.cause)
        # Needed ops first, so that theirs is the failure that a finding describes.
        for trial in sorted(observed, key=lambda trial: not self.needed(trial)):
            self._add(observed[trial], [trial])
        for trial in self._trials:
            if trial.cache_damage:
                summary = f"The cached build of {trial.op} is damaged"
                evidence = (trial.cache_damage,)
                damage = Diagnosis("stale-build-cache", summary, evidence, certain=False)
                self._add(replace(damage, if_needed=Severity.WARNING), [trial])


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _finding(cause: str, case: _Case) -> Finding:
    first, *others = case.diagnoses
    predicted = [other for other in others if "step" not in other.details]
    # One failure's output stands for all that share its cause.
    observed = [d for d in case.diagnoses if "step" in d.details][:1]
    evidence = [*first.evidence]
    for other in predicted:
        evidence += [other.summary, *other.evidence]
    evidence += [line for diagnosis in observed for line in diagnosis.evidence]
    details = {k: v for d in reversed(case.diagnoses) for k, v in d.details.items()}
    if ops := _unique(trial.op for trial in case.concerned):
        details["ops"] = " ".join(ops)
    return Finding(
        id=cause,
        severity=min(case.severities, key=lambda severity: severity.rank),
        summary=first.summary,
        consequence=causes()[cause].consequence,
        evidence=_unique(line for line in evidence if line != first.summary),
        blocks=_unique(f"{trial.provider.value}/{trial.op}" for trial in case.blocked),
        details=details,
    )


def _part(trial: Trial, cases: Iterable[_Case]) -> Part:
    # An op that ran correctly and could not be saved is still a compatible op.
    unsaved = trial.failure is not None and trial.failure.step is Step.KEEP
    compatible: bool | None = None
    if not unsaved and any(trial in case.blocked for case in cases):
        compatible = False
    elif trial.reached.rank >= trial.goal.rank:
        compatible = True
    note = f"failed at {trial.failure.step.value}" if trial.failure else trial.note
    note = "not kept" if unsaved else note
    return Part(trial.part, trial.installed, compatible, trial.reached, note, trial.artefact)


def _op(trials: Sequence[Trial], judge: _Judge, findings: Sequence[Finding]) -> Op:
    parts = tuple(_part(trial, judge.cases.values()) for trial in trials)
    verdicts = {part.compatible for part in parts}
    installed = {part.installed for part in parts}
    return Op(
        name=trials[0].op,
        provider=trials[0].provider,
        installed=installed.pop() if len(installed) == 1 else Installed.NO,
        compatible=False if False in verdicts else None if None in verdicts else True,
        reached=min((part.reached for part in parts), key=lambda stage: stage.rank),
        findings=tuple(
            finding.id
            for finding in findings
            if any(trial in judge.cases[finding.id].concerned for trial in trials)
        ),
        needed=any(map(judge.needed, trials)),
        parts=parts,
    )


def judge(
    facts: Facts, request: Request, trials: Sequence[Trial], torch_failure: Failure | None = None
) -> tuple[tuple[Op, ...], tuple[Finding, ...]]:
    predictions = [diagnosis for rule in RULES for diagnosis in rule(facts, request)]
    if torch_failure:
        predictions.insert(0, _import_diagnosis(torch_failure))
    court = _Judge(facts, request, trials)
    court.weigh(predictions)
    findings = sorted(
        (_finding(cause, case) for cause, case in court.cases.items()),
        key=lambda finding: (finding.severity.rank, causes()[finding.id].rank),
    )
    keys = dict.fromkeys(trial.key for trial in trials)
    ops = tuple(_op([t for t in trials if t.key == key], court, findings) for key in keys)
    return ops, tuple(findings)
