"""Builds and loads one small extension, to find out whether any torch extension can be."""

from dataclasses import replace
from pathlib import Path

from opdoctor.model.facts import Facts, absent, known
from opdoctor.model.observations import Observations
from opdoctor.model.trial import Failure, Requirement, Step
from opdoctor.resources import CSRC
from opdoctor.rules import crashes
from opdoctor.rules.need import severity_for_torch_builds
from opdoctor.rules.observed import diagnose
from opdoctor.rules.rulebook import Record
from opdoctor.trials.context import Context
from opdoctor.trials.replies import failure_from, with_failed_command


def try_canary(context: Context) -> Failure | None:
    torch = context.torch
    assert torch
    planned = torch.run("torch_jit.worker.canary.plan", source=str(CSRC / "canary/canary.cpp"))
    if failure := planned.failure or failure_from(planned.data, Step.PREFLIGHT):
        return failure
    context.progress("a test extension", "compiling", brief=True)
    try:
        folder = planned.data["folder"]
        outcome = context.supervisor.run(
            ("ninja",), context.deadline(), cwd=Path(folder), variables=torch.variables
        )
        if not outcome.ok:
            return with_failed_command(outcome.failure(Step.COMPILE))
        return torch.run("torch_jit.worker.canary.run", folder=folder).failure
    finally:
        context.progress("a test extension", None)


def observe_canary(failure: Failure | None, record: Record) -> Observations:
    if failure is None:
        return Observations(facts=Facts(torch_extensions=known(True, "a test extension ran")))
    diagnosis = diagnose("a small torch extension", failure, record.facts)
    if failure.is_crash:
        twin = crashes.stand_in_for("", record.trials)
        diagnosis = diagnosis.with_evidence("this was a clean build", *twin)
    severity = severity_for_torch_builds(record.facts, record.request)
    diagnosis = replace(diagnosis, requires=(Requirement.TORCH_BUILD,), otherwise=severity)
    return Observations((), (diagnosis,), Facts(torch_extensions=absent(failure.last_words)))
