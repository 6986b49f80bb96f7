"""Which ops the job needs. A fault is an error only when it stops one of them."""

from collections.abc import Container

from opdoctor.logs.causes import causes_shown
from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Command, Request
from opdoctor.model.trial import Requirement, Trial


def severity_for_torch_builds(facts: Facts, request: Request) -> Severity:
    """Rates a fault that stops torch's builds, and stops no needed op.

    A provider's JIT ops show whether the job builds anything. Without them, it well might.
    """
    host = facts.host.value
    may_build = facts.torch.value is not None and (host is None or host.system == "Linux")
    return Severity.WARNING if may_build and not request.selection.has_jit_ops else Severity.INFO


def fits_the_accelerator(trial: Trial, facts: Facts) -> bool:
    return facts.on_cuda or Requirement.CUDA_ACCELERATOR not in trial.requires


def _lacks_something_optional(trial: Trial) -> bool:
    matches = causes_shown(trial.failure.output) if trial.failure else []
    return [match.cause for match in matches] == ["op-requirement-missing"]


def is_asked_for(trial: Trial, facts: Facts, request: Request, usual: Container[str]) -> bool:
    """Whether the request needs this op. One that selects none needs the `usual` ones."""
    if request.selected is not None:
        is_spared = request.is_optional(trial.op) and _lacks_something_optional(trial)
        return request.examines(trial.provider, trial.op) and not is_spared
    if request.command is Command.BUILD:  # --all: every op that this machine is meant to have
        return fits_the_accelerator(trial, facts) and not _lacks_something_optional(trial)
    return trial.op in usual
