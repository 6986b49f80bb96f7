"""Weighs predictions against observations, and gathers what points to each cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdoctor.cuda import gpu_rules as gpu
from opdoctor.cuda import toolkit_rules as cuda_toolkit
from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.text import listed
from opdoctor.model.trial import Observations, Provider, Requirement, Stage, Step, Trial
from opdoctor.providers.deepspeed import rules as deepspeed
from opdoctor.providers.deepspeed.job import resources, settings
from opdoctor.rules import binaries, collective, machine, toolchain
from opdoctor.rules.diagnosis import Diagnosis
from opdoctor.rules.failures import GENERIC_CAUSES
from opdoctor.rules.observed import of_the_stack, of_trial
from opdoctor.torch_jit import rules as extension_cache

RULES = (
    *(*machine.RULES, *toolchain.RULES, *cuda_toolkit.RULES, *gpu.RULES),
    *(*deepspeed.RULES, *extension_cache.RULES, *binaries.RULES),
    *(*settings.RULES, *resources.RULES, *collective.RULES),
)
TRIAL_RULES = (*deepspeed.TRIAL_RULES, *extension_cache.TRIAL_RULES, *binaries.TRIAL_RULES)

_ALWAYS_OF_INTEREST = frozenset(
    {Requirement.PYTHON, Requirement.TORCH, Requirement.DEEPSPEED, Requirement.DEVICE}
)

Claim = tuple[Diagnosis, list[Trial]]  # a diagnosis, and the trials that it is about


@dataclass
class Evidence:
    diagnoses: list[Diagnosis] = field(default_factory=list)
    severities: list[Severity] = field(default_factory=list)
    concerned: list[Trial] = field(default_factory=list)
    blocked: list[Trial] = field(default_factory=list)


def _is_disproved(prediction: Diagnosis, trials: Sequence[Trial]) -> bool:
    stage = prediction.stage
    return stage is not None and any(trial.reached.rank >= stage.rank for trial in trials)


def _explains(prediction: Diagnosis, trial: Trial, symptom: Diagnosis) -> bool:
    """Whether a failure is the one that was predicted, under another name."""
    if not (prediction.certain and prediction.stage and trial.failure):
        return False
    if prediction.stage is Stage.LOADED:  # read from the very file: a cut one even gives SIGBUS
        return trial.failure.step in (Step.LOAD, Step.IMPORT)
    comes_later = prediction.stage is Stage.RAN and trial.failure.step is not Step.RUN
    return symptom.cause in GENERIC_CAUSES and not comes_later


def _is_beside_the_point(prediction: Diagnosis, about: Sequence[Trial], request: Request) -> bool:
    """Whether it is only a remark on a tool that none of the selected ops is built with."""
    is_about_a_tool = bool(prediction.needs) and _ALWAYS_OF_INTEREST.isdisjoint(prediction.needs)
    is_a_remark = prediction.otherwise is Severity.INFO and not about
    return request.selected is not None and is_about_a_tool and is_a_remark


def _claims(
    facts: Facts, request: Request, observed: Observations, needed: set[Trial]
) -> list[Claim]:
    # Needed ops first, so that theirs is the failure that a finding describes.
    trials = sorted(
        observed.trials, key=lambda t: (t not in needed, t.provider is Provider.BUNDLED)
    )
    general = [diagnosis for rule in RULES for diagnosis in rule(facts, request)]
    predictions = [(d, [trial for trial in trials if d.concerns(trial)]) for d in general]
    for trial in trials:
        predictions += [(d, [trial]) for rule in TRIAL_RULES for d in rule(trial, facts, request)]
    symptoms = {trial: of_trial(trial, facts, trials) for trial in trials if trial.failure}
    shared = [
        (d, [t for t in trials if d.concerns(t)]) for d in of_the_stack(observed, facts, request)
    ]
    seen = {diagnosis.cause for diagnosis in (*symptoms.values(), *(d for d, _ in shared))}

    standing: list[Claim] = []
    for prediction, about in predictions:
        if _is_beside_the_point(prediction, about, request):
            continue
        if not _is_disproved(prediction, about):
            standing.append((prediction, about))
        elif prediction.cause in seen:  # its words may still explain another op's failure
            standing.append((replace(prediction, otherwise=Severity.INFO), []))
    explained: set[Trial] = set()
    for prediction, about in (*standing, *shared):
        for trial in set(about) & (symptoms.keys() - explained):
            if _explains(prediction, trial, symptoms[trial]):
                symptoms[trial] = replace(symptoms[trial], cause=prediction.cause)
                explained.add(trial)
    return [*standing, *shared, *((symptom, [trial]) for trial, symptom in symptoms.items())]


def gather(
    facts: Facts, request: Request, observed: Observations, needed: set[Trial]
) -> dict[str, Evidence]:
    """By cause id."""
    cases: dict[str, Evidence] = {}
    for diagnosis, about in _claims(facts, request, observed, needed):
        severities = [diagnosis.if_needed] if needed.intersection(about) else []
        if diagnosis.otherwise and (about or not diagnosis.only_with_ops):
            severities.append(diagnosis.otherwise)
        if severities:
            case = cases.setdefault(diagnosis.cause, Evidence())
            case.diagnoses.append(diagnosis)
            case.severities += severities
            case.concerned += about
            case.blocked += about if diagnosis.certain else []
    return cases


def unproven(
    cases: Mapping[str, Evidence], needed: set[Trial], trials: Sequence[Trial]
) -> Evidence | None:
    """For the needed ops that fell short of proof with no error to say why."""
    errors = (case for case in cases.values() if Severity.ERROR in case.severities)
    explained = {trial for case in errors for trial in case.concerned}
    short = [t for t in trials if t in needed and not t.proven and t not in explained]
    if not short:
        return None
    summary = f"{listed(dict.fromkeys(trial.op for trial in short))} could not be proven"
    evidence = tuple(f"{trial.op}: {trial.note or 'not tried'}" for trial in short)
    return Evidence([Diagnosis("op-unproven", summary, evidence)], [Severity.ERROR], short)
