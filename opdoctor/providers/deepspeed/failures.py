"""Diagnoses the failures of DeepSpeed's import and of its ops."""

from dataclasses import replace

from opdoctor.knowledge.catalogue import built_in
from opdoctor.knowledge.entries import Trait
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import Failure, Installed, Rebuild, Requirement, Step, Trial
from opdoctor.providers.deepspeed import releases
from opdoctor.rules import crashes, observed
from opdoctor.rules.rulebook import Record


def _cache_is_to_blame(trial: Trial, cause: str) -> bool:
    if trial.installed is Installed.PREBUILT or trial.rebuild is Rebuild.FAILS:
        return False
    unloadable = built_in().has(cause, Trait.BAD_LINKAGE) or cause == "op-load-failed"
    cured = trial.rebuild is Rebuild.PASSES and cause != "illegal-instruction"
    return cured or (unloadable and trial.reuses_build)


def of_op(trial: Trial, failure: Failure, record: Record) -> Diagnosis:
    origin = f"{trial.installed.value} " if trial.reuses_build else ""
    diagnosis = observed.diagnose(f"DeepSpeed's {origin}{trial.op}", failure, record.facts)
    if failure.is_crash or trial.rebuild is Rebuild.PASSES:
        twin = crashes.stand_in_for(trial.op, record.trials)
        diagnosis = diagnosis.with_evidence(crashes.rebuild_of(trial), *twin)
    if failure.step is Step.KEEP:
        return replace(diagnosis, details={**diagnosis.details, "cache": "torch"})
    is_stale = _cache_is_to_blame(trial, diagnosis.cause)
    return replace(diagnosis, cause="stale-build-cache") if is_stale else diagnosis


def of_import(failure: Failure, facts: Facts, request: Request) -> Diagnosis:
    diagnosis = observed.of_import(
        "DeepSpeed", "deepspeed", failure, facts, "deepspeed-import-failed"
    )
    diagnosis = replace(diagnosis, requires=(Requirement.PYTHON,), provider="deepspeed")
    deepspeed = facts.deepspeed.value
    if (
        deepspeed
        and "RecursionError" in failure.last_words
        and releases.refuses_cuda_by_name(facts)
    ):
        summary = f"DeepSpeed {deepspeed.version} cannot be imported with this DS_ACCELERATOR"
        return replace(diagnosis, cause="accelerator-not-detected", summary=summary)
    # Some releases call the GPU as they are imported. That says nothing about the job's node.
    if diagnosis.cause == "driver-missing" and (request.no_device or request.accelerator):
        return replace(
            diagnosis,
            summary="This DeepSpeed needs a GPU to be imported for cuda, so no op was tried",
            certain=False,
            if_needed=Severity.ERROR if request.demands_proof else Severity.WARNING,
            otherwise=Severity.WARNING,
        )
    return diagnosis
