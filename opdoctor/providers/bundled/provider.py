"""The provider of opdoctor's own ops, which stand in for their namesakes in other libraries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdoctor.knowledge.manifests import Manifest
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts
from opdoctor.model.observations import Observations
from opdoctor.model.report import Severity
from opdoctor.model.request import Command, Depth, Request
from opdoctor.model.trial import Failure, Installed, Requirement, Step, Trial
from opdoctor.providers.api import Provider
from opdoctor.providers.bundled import ops
from opdoctor.providers.bundled.speed import measure_speed
from opdoctor.providers.bundled.trials import BundledTrials
from opdoctor.rules.need import fits_the_accelerator
from opdoctor.rules.observed import diagnose
from opdoctor.rules.rulebook import Record
from opdoctor.trials.context import Context


def _damaged_build(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if trial.cache_damage:
        yield Diagnosis(
            "stale-build-cache",
            f"The cached build of the bundled {trial.op} is damaged",
            (trial.cache_damage,),
            stage=None,
            certain=False,
            if_needed=Severity.WARNING,
        )


def _targets_fit(facts: Facts) -> bool:
    target, nvidia, toolkit = facts.target_archs.value, facts.nvidia.value, facts.toolkit
    if target is None:
        return False
    compiles = not (toolkit and toolkit.archs) or all(a.base in toolkit.archs for a in target.archs)
    gpus = nvidia.capabilities if nvidia else ()
    return compiles and all(
        any(arch.runs_on(gpu, facts.cuda_release) for arch in target.archs) for gpu in gpus
    )


def _predicts(ours: Trial, theirs: Trial, facts: Facts) -> bool:
    """Whether a failure of ours would predict that the op which the job loads will fail too."""
    if theirs.proven or theirs.installed is not Installed.NO:
        return False
    # A JIT reads the list of architectures its own way, and is judged by its own flags.
    uses_nvcc = Requirement.NVCC in ours.requires
    return not uses_nvcc or (Requirement.NVCC in theirs.requires and _targets_fit(facts))


class BundledProvider(Provider):
    trial_rules = (_damaged_build,)
    common_ops = ops.NAMES

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.heading = "Bundled ops"

    def op_names(self, facts: Facts) -> Sequence[str]:
        return ops.NAMES

    def usual_ops(self, facts: Facts) -> Sequence[str]:
        return ops.usual_ops(facts)

    def prove(self, context: Context) -> Observations:
        return Observations(tuple(BundledTrials(context).run()))

    def prove_in_full(self, context: Context, trials: Sequence[Trial]) -> Observations:
        if context.request.depth is not Depth.DEEP:
            return Observations(tuple(trials))
        return Observations(tuple(trials), (), Facts(cpu_adam_speed=measure_speed(context, trials)))

    def is_needed(self, trial: Trial, record: Record) -> bool:
        namesakes = (t for t in record.trials if (t.twin, t.op) == trial.key)
        theirs, facts, request = next(namesakes, None), record.facts, record.request
        if theirs is None or trial.op in request.named_ops_of(self.name):
            return super().is_needed(trial, record)
        # Off cuda, the namesake of a CUDA op is one for the CPU.
        counts = request.command is Command.BUILD or _predicts(trial, theirs, facts)
        return counts and fits_the_accelerator(trial, facts) and super().is_needed(trial, record)

    def diagnose(self, trial: Trial, failure: Failure, record: Record) -> Diagnosis:
        part = "" if trial.part == "kernel" else f"'s {trial.part.replace('_', '-')}"
        diagnosis = diagnose(f"the bundled {trial.op}{part}", failure, record.facts)
        more = {"own_cache": "yes"} if failure.step is Step.KEEP else {}
        return replace(diagnosis, details={**diagnosis.details, **more})


PROVIDER = BundledProvider
