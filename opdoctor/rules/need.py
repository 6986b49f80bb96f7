"""Which ops the job needs. A fault is an error only when it stops one of them."""

from collections.abc import Sequence

from opdoctor.logs.signatures import sightings
from opdoctor.model.facts import Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Depth, Request
from opdoctor.model.trial import Installed, Provider, Requirement, Trial
from opdoctor.providers.deepspeed.job.ops import usual_ops


def severity_for_torch_builds(facts: Facts, request: Request) -> Severity:
    """Of a fault that stops torch's builds and no needed op.

    DeepSpeed's ops show whether the job builds anything. Without them, it well might.
    """
    host = facts.host.value
    may_build = facts.torch.value is not None and (host is None or host.system == "Linux")
    return Severity.WARNING if may_build and not request.deepspeed_in(facts) else Severity.INFO


def _is_optional_and_refused(trial: Trial) -> bool:
    seen = sightings(trial.failure.output) if trial.failure else []
    return [sighting.cause for sighting in seen] == ["op-requirement-missing"]


def _is_named(trial: Trial, facts: Facts, request: Request) -> bool:
    if request.selected is not None:
        is_spared = request.is_optional(trial.op) and _is_optional_and_refused(trial)
        return trial.op in request.selected and not is_spared
    if request.depth is Depth.BUILD:  # --all: every op that this machine is meant to have
        fits = facts.on_cuda or Requirement.CUDA_ACCELERATOR not in trial.needs
        return fits and not _is_optional_and_refused(trial)
    return trial.op in usual_ops(facts)


def _targets_fit(facts: Facts) -> bool:
    target, nvidia, toolkit = facts.target_archs.value, facts.nvidia.value, facts.toolkit
    if target is None:
        return False
    compiles = not (toolkit and toolkit.archs) or all(a.base in toolkit.archs for a in target.archs)
    gpus = nvidia.capabilities if nvidia else ()
    return compiles and all(
        any(arch.runs_on(gpu, facts.cuda_release) for arch in target.archs) for gpu in gpus
    )


def _speaks_for(bundled: Trial, theirs: Trial, facts: Facts) -> bool:
    """The job loads DeepSpeed's op. Ours matters while theirs awaits the same toolchain."""
    if theirs.proven or theirs.installed is not Installed.NO:
        return False
    # DeepSpeed reads the list of architectures its own way, and is judged by its own flags.
    return Requirement.NVCC not in bundled.needs or (
        Requirement.NVCC in theirs.needs and _targets_fit(facts)
    )


def needed_trials(trials: Sequence[Trial], facts: Facts, request: Request) -> set[Trial]:
    deepspeed = {trial.op: trial for trial in trials if trial.provider is Provider.DEEPSPEED}

    def is_needed(trial: Trial) -> bool:
        if trial.provider is Provider.PACKAGE:
            return True
        if not _is_named(trial, facts, request):
            return False
        theirs = deepspeed.get(trial.op)
        if trial.provider is Provider.DEEPSPEED or theirs is None:
            return True
        if Requirement.CUDA_ACCELERATOR in trial.needs and not facts.on_cuda:
            return False  # DeepSpeed has a CPU op of that name
        return request.depth is Depth.BUILD or _speaks_for(trial, theirs, facts)

    return set(filter(is_needed, trials))
