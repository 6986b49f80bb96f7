"""Rules about the DeepSpeed installation."""

from collections.abc import Iterator
from dataclasses import replace

from opdoctor.model import versions
from opdoctor.model.arch import arch_list
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import ArchOrigin, Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Command, Request
from opdoctor.model.trial import Installed, Requirement, Stage, Trial
from opdoctor.providers.deepspeed import releases
from opdoctor.providers.deepspeed.installation import examined_installation


def release(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    deepspeed = examined_installation(facts, request)
    if deepspeed and releases.is_too_old(deepspeed.version):
        yield Diagnosis(
            "deepspeed-too-old",
            f"DeepSpeed {deepspeed.version} is too old for opdoctor to try its ops",
            requires=(Requirement.PYTHON,),
            provider="deepspeed",
            certain=False,
            if_needed=Severity.ERROR if request.demands_proof else Severity.INFO,
        )


def accelerator(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    deepspeed, variable = examined_installation(facts, request), facts.variable("DS_ACCELERATOR")
    if variable is not None and variable not in releases.ACCELERATOR_NAMES:
        summary = f"DS_ACCELERATOR is {variable!r}, which is no accelerator that opdoctor knows"
        yield Diagnosis("accelerator-not-detected", summary, otherwise=Severity.WARNING)
    if deepspeed and facts.on_cuda and deepspeed.accelerator not in (None, "cuda"):
        summary = (
            f"There is an NVIDIA GPU, but DeepSpeed chose the {deepspeed.accelerator} accelerator"
        )
        yield Diagnosis("accelerator-not-detected", summary, otherwise=Severity.WARNING)


def jit_architectures(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    """Finds that the JIT has no architectures to build for, and guesses none itself."""
    deepspeed = examined_installation(facts, request)
    nvidia, target = facts.nvidia.value, facts.target_archs
    if deepspeed is None or nvidia is None or nvidia.visible:
        return
    missing = Diagnosis(
        "arch-list-missing", "", requires=(Requirement.JIT_ARCHS,), only_with_ops=True
    )
    if releases.jit_ignores_arch_list(deepspeed.version):
        summary = (
            f"No GPU is visible, and the JIT of DeepSpeed {deepspeed.version} ignores "
            "TORCH_CUDA_ARCH_LIST (0.19 is the first to read it)"
        )
        yield replace(missing, summary=summary, details={"jit": "ignores-archs"})
    elif not target.is_absent and (not target.value or target.value.origin is ArchOrigin.DEFAULT):
        summary = "No GPU is visible and TORCH_CUDA_ARCH_LIST is not set"
        yield replace(missing, summary=summary)


def prebuilt(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    deepspeed, torch = facts.deepspeed.value, facts.torch.value
    if not deepspeed:
        return
    if trial.installed is not Installed.PREBUILT:
        if trial.op in deepspeed.prebuilt_ops:
            summary = (
                f"DeepSpeed's ops were prebuilt for the {deepspeed.built_for} accelerator, "
                "which is not the one that it would use here"
            )
            yield Diagnosis(
                "prebuilt-op-ignored",
                summary,
                stage=None,
                certain=False,
                if_needed=Severity.WARNING,
            )
        return
    running = versions.major_minor(torch.version) if torch else ""
    if running and deepspeed.built_with_torch not in (None, running):
        summary = (
            f"DeepSpeed's ops were prebuilt with torch {deepspeed.built_with_torch}, "
            f"but torch is now {running}"
        )
        yield Diagnosis("torch-abi-mismatch", summary, stage=Stage.LOADED)


def planned_architectures(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    """Finds that the job's own flags leave out a GPU. DeepSpeed may change the list."""
    nvidia = facts.nvidia.value
    for gpu in nvidia.capabilities if nvidia and trial.archs and not request.no_device else ():
        if not any(arch.runs_on(gpu, facts.cuda_release) for arch in trial.archs):
            summary = (
                f"DeepSpeed would build for {arch_list(trial.archs)}, "
                f"which cannot run on this GPU (capability {gpu})"
            )
            yield Diagnosis("kernel-arch-mismatch", summary, stage=Stage.RAN)


def portability(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    caveat = Diagnosis("", "", stage=None, certain=False, if_needed=Severity.WARNING)
    if trial.tied_to_this_cpu and request.command is Command.BUILD and trial.proven:
        cpu = facts.cpu.value
        which = f" ({cpu.model}: {' '.join(cpu.features)})" if cpu else ""
        summary = f"DeepSpeed builds with -march=native, which ties the result to this CPU{which}"
        yield replace(caveat, cause="cpu-specific-build", summary=summary)
    if trial.lacks_gpu_support:
        summary = "With no GPU visible, this DeepSpeed builds its host ops without their CUDA parts"
        yield replace(caveat, cause="build-differs-on-gpu-node", summary=summary)


def cold_build(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    compiled = trial.proven and not trial.reuses_build
    if compiled and request.command is Command.CHECK:
        summary = "DeepSpeed's ops had to be compiled, and a check keeps nothing"
        yield Diagnosis(
            "op-not-cached", summary, stage=None, certain=False, if_needed=Severity.INFO
        )


RULES = (release, accelerator, jit_architectures)
TRIAL_RULES = (prebuilt, planned_architectures, portability, cold_build)
