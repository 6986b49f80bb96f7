"""Diagnoses of failures, given whose they are and what else is known."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import (
    Failure,
    FailureKind,
    Installed,
    Observations,
    Provider,
    Rebuild,
    Requirement,
    Step,
    Trial,
)
from opdoctor.providers.deepspeed.releases import refuses_cuda_by_name
from opdoctor.rules import crashes
from opdoctor.rules.binaries import shadowing
from opdoctor.rules.diagnosis import Diagnosis
from opdoctor.rules.failures import GENERIC_CAUSES, diagnose
from opdoctor.rules.need import severity_for_torch_builds

_BAD_LINKAGE = ("torch-abi-mismatch", "op-underlinked", "library-missing")


def _subject(trial: Trial) -> str:
    if trial.provider is Provider.PACKAGE:
        return trial.op if trial.part == "import" else trial.part
    name = trial.op if trial.part == "kernel" else f"{trial.op}'s {trial.part.replace('_', '-')}"
    if trial.provider is Provider.BUNDLED:
        return f"the bundled {name}"
    origin = f"{trial.installed.value} " if trial.reuses_build else ""
    return f"DeepSpeed's {origin}{name}"


def _unless_shadowed(diagnosis: Diagnosis, failure: Failure, facts: Facts) -> Diagnosis:
    """A wrong library shows as a missing symbol, in a file that is itself blameless."""
    shadows = facts.shadowed_libraries.value
    if not shadows or failure.step not in (Step.IMPORT, Step.LOAD):
        return diagnosis
    named = tuple(s for s in shadows if s.used in failure.output)
    symptom = diagnosis.cause in (*_BAD_LINKAGE, *GENERIC_CAUSES, "op-segfault")
    if not (named or (symptom and failure.activity == "torch")):
        return diagnosis
    cause = shadowing(named or shadows)
    return replace(cause, evidence=(*cause.evidence, *diagnosis.evidence), observed=True)


def _is_crash(failure: Failure) -> bool:
    return failure.ending is not FailureKind.ERROR and not failure.step.is_build


def of_trial(trial: Trial, facts: Facts, trials: Sequence[Trial]) -> Diagnosis:
    failure = trial.failure
    assert failure
    diagnosis = _unless_shadowed(diagnose(_subject(trial), failure), failure, facts)
    if trial.provider is Provider.BUNDLED:
        return diagnosis
    more = crashes.libraries_of(failure, facts) if _is_crash(failure) else []
    if trial.provider is Provider.DEEPSPEED and (
        _is_crash(failure) or trial.rebuild is Rebuild.PASSES
    ):
        more += [crashes.rebuild_of(trial), *crashes.bundled_op_of(trial.op, trials)]
    cause = diagnosis.cause
    if trial.provider is Provider.DEEPSPEED and trial.installed is not Installed.PREBUILT:
        unloadable = cause in (*_BAD_LINKAGE, "op-load-failed") and trial.reuses_build
        cured = trial.rebuild is Rebuild.PASSES and cause != "illegal-instruction"
        if cured or (unloadable and trial.rebuild is not Rebuild.FAILS):
            cause = "stale-build-cache"
    return replace(diagnosis, cause=cause, evidence=(*diagnosis.evidence, *more))


def _raised_elsewhere(failure: Failure, package: str) -> bool:
    """Whether the exception came from a module that this package imports, while that loaded."""
    modules = re.findall(r'^  File "([^<].*)", line \d+, in <module>', failure.output, re.M)
    return bool(modules) and f"/{package.lower()}/" not in modules[-1] and not failure.signal


def _of_import(package: str, failure: Failure, need: Requirement, facts: Facts) -> Diagnosis:
    diagnosis = _unless_shadowed(diagnose(package, failure), failure, facts)
    version = facts.deepspeed.value.version if facts.deepspeed.value else ""
    if "RecursionError" in failure.last_words and refuses_cuda_by_name(version):
        summary = f"DeepSpeed {version} cannot be imported with this DS_ACCELERATOR"
        diagnosis = replace(diagnosis, cause="accelerator-not-detected", summary=summary)
    elif diagnosis.cause == "op-load-failed" and _raised_elsewhere(failure, package):
        diagnosis = replace(diagnosis, cause="python-dependency-mismatch")
    elif diagnosis.cause != "op-hang" and diagnosis.cause.startswith(("op-", "torch-abi")):
        diagnosis = replace(diagnosis, cause=f"{package.lower()}-import-failed")
    details = {**diagnosis.details, "importing": package.lower()}
    return replace(diagnosis, needs=(need,), details=details, otherwise=Severity.ERROR)


def of_the_stack(observed: Observations, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    """The failures that belong to no single op."""
    if observed.torch_import:
        yield _of_import("torch", observed.torch_import, Requirement.TORCH, facts)
    if observed.deepspeed_import:
        diagnosis = _of_import("DeepSpeed", observed.deepspeed_import, Requirement.DEEPSPEED, facts)
        # Some releases call the GPU as they are imported. That says nothing about the job's node.
        if diagnosis.cause == "driver-missing" and (request.no_device or request.accelerator):
            diagnosis = replace(
                diagnosis,
                summary="This DeepSpeed needs a GPU to be imported for cuda, so no op was tried",
                certain=False,
                if_needed=Severity.ERROR if request.demands_proof else Severity.WARNING,
                otherwise=Severity.WARNING,
            )
        yield diagnosis
    if failure := observed.canary:
        diagnosis = _unless_shadowed(diagnose("a small torch extension", failure), failure, facts)
        if _is_crash(failure):
            twin = crashes.bundled_op_of("cpu_adam", observed.trials)
            more = (*crashes.libraries_of(failure, facts), "this was a clean build", *twin)
            diagnosis = replace(diagnosis, evidence=(*diagnosis.evidence, *more))
        severity = severity_for_torch_builds(facts, request)
        yield replace(diagnosis, needs=(Requirement.TORCH_BUILD,), otherwise=severity)
