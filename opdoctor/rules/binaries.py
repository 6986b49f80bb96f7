"""Rules about compiled files that are already on disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from opdoctor.cuda import tables
from opdoctor.logs.signatures import sightings
from opdoctor.model import versions
from opdoctor.model.arch import Arch, arch_list
from opdoctor.model.disk import Binary, DeviceCode, Shadow
from opdoctor.model.facts import ArchOrigin, Facts
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.text import counted, listed
from opdoctor.model.trial import Installed, Provider, Stage, Trial
from opdoctor.rules.diagnosis import Diagnosis

_MOST_SYMBOLS = 3


def shadowing(shadows: tuple[Shadow, ...]) -> Diagnosis:
    names = listed(os.path.basename(shadow.used) for shadow in shadows[:_MOST_SYMBOLS])
    return Diagnosis(
        "library-shadowing",
        f"LD_LIBRARY_PATH supplies {names} in place of the package's own",
        tuple(f"{shadow.used} hides {shadow.meant}" for shadow in shadows[:_MOST_SYMBOLS]),
        {"shadowing": os.pathsep.join({os.path.dirname(s.used): "" for s in shadows})},
    )


def _why_it_does_not_load(binary: Binary, trial: Trial, facts: Facts) -> Iterator[Diagnosis]:
    name, torch = os.path.basename(binary.path), facts.torch.value
    is_cached = trial.reuses_build and trial.installed is Installed.CACHED
    if binary.damage:
        cause = "stale-build-cache" if is_cached else "binary-damaged"
        yield Diagnosis(cause, f"{name} is damaged: {binary.damage}", (binary.path,))
    for library in binary.missing_libraries:
        seen = sightings(f"{library}: cannot open shared object file")[0]
        summary = f"{name} needs {library}, which the loader cannot find"
        yield Diagnosis(seen.cause, summary, (binary.path,), {"library": library})
    for version, provider in binary.missing_versions:
        known_kind = sightings(f"version `{version}' not found")
        cause = known_kind[0].cause if known_kind else "library-missing"
        yield Diagnosis(
            cause,
            f"{name} needs {version}, which {provider} lacks",
            details={"symbol_version": version},
        )
    if binary.unresolved and torch:
        symbols = counted(len(binary.unresolved), "symbol")
        summary = f"{name} needs {symbols} that torch {torch.version} lacks"
        if None not in (binary.cxx11_abi, torch.cxx11_abi) and binary.cxx11_abi != torch.cxx11_abi:
            abis = ("the C++11 ABI", "the pre-C++11 ABI")[:: 1 if binary.cxx11_abi else -1]
            summary = f"{name} was built with {abis[0]}, but torch uses {abis[1]}"
        cause = "stale-build-cache" if is_cached else "torch-abi-mismatch"
        yield Diagnosis(cause, summary, (binary.path, *binary.unresolved[:_MOST_SYMBOLS]))


def loading(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if trial.provider is Provider.PACKAGE and trial.installed is Installed.NO:
        summary = f"{trial.op} is installed without any compiled code"
        yield Diagnosis("op-not-built", summary, certain=False, if_needed=Severity.WARNING)
    for binary in trial.binaries:
        hiding = {os.path.realpath(shadow.used) for shadow in binary.shadows}
        versions_lacking = tuple(
            pair for pair in binary.missing_versions if os.path.realpath(pair[1]) not in hiding
        )
        own_faults = replace(binary, missing_versions=versions_lacking)
        reasons = list(_why_it_does_not_load(own_faults, trial, facts))
        yield from (replace(reason, stage=Stage.LOADED) for reason in reasons)
        if binary.shadows and trial.failure and not reasons:
            yield replace(shadowing(binary.shadows), stage=Stage.LOADED)
        elif binary.shadows:
            risk = shadowing(binary.shadows)
            yield replace(risk, stage=None, certain=False, if_needed=Severity.WARNING)


def target_gpus(facts: Facts, request: Request) -> tuple[Arch, ...]:
    nvidia, target = facts.nvidia.value, facts.target_archs.value
    here = nvidia.capabilities if nvidia and not request.no_device else ()
    if target and (
        target.origin is ArchOrigin.OPTION or (target.origin is ArchOrigin.VARIABLE and not here)
    ):
        return tuple(sorted({arch.base for arch in target.archs}))
    return here


def _fitting(binary: Binary, gpu: Arch, facts: Facts) -> dict[DeviceCode, list[Arch]]:
    """For each group of CUDA sources in the binary, its targets that run on the GPU."""
    release = facts.cuda_release
    return {code: [a for a in code.archs if a.runs_on(gpu, release)] for code in binary.device_code}


def _for_one_gpu(binary: Binary, gpu: Arch, trial: Trial, facts: Facts) -> Iterator[Diagnosis]:
    name, nvidia = os.path.basename(binary.path), facts.nvidia.value
    fitting = _fitting(binary, gpu, facts)
    lacking = [code for code, archs in fitting.items() if not archs]
    if lacking:
        archs = tuple(sorted({arch for code in lacking for arch in code.archs}))
        evidence = (f"{binary.path} was built for {arch_list(archs)}",)
        summary = f"{name} has no code for a GPU of capability {gpu}"
        mismatch = Diagnosis(
            "kernel-arch-mismatch", summary, evidence, {"lacking": "binary"}, stage=None
        )
        # Libraries keep some kernels for certain GPUs alone. DeepSpeed builds all of its own alike.
        if len(lacking) < len(fitting) and trial.provider is Provider.PACKAGE:
            counts = [sum(code.count for code in codes) for codes in (lacking, list(fitting))]
            summary = f"{summary} in {counts[0]} of its {counts[1]} CUDA sources"
            mismatch = replace(mismatch, summary=summary, certain=False, if_needed=Severity.WARNING)
        elif serving := [b for b in trial.alternatives if any(_fitting(b, gpu, facts).values())]:
            # A target such as 9.0a shows that the module is meant for that one kind of GPU.
            is_deliberate = all(arch.suffix for arch in archs)
            mismatch = replace(
                mismatch,
                summary=f"{summary}, but {os.path.basename(serving[0].path)} has",
                details={"lacking": "optional-binary" if is_deliberate else "binary"},
                certain=False,
                if_needed=Severity.INFO if is_deliberate else Severity.WARNING,
            )
        yield mismatch
    for code, fit in fitting.items():
        if (
            fit
            and all(arch.ptx for arch in fit)
            and code.ptx_version
            and nvidia
            and nvidia.driver_cuda
        ):
            wanted = tables.cuda_of_ptx(*code.ptx_version)
            if versions.within(nvidia.driver_cuda, before=wanted):
                summary = (
                    f"For capability {gpu}, {name} has only PTX from CUDA {wanted}, "
                    f"and the driver supports CUDA {nvidia.driver_cuda}"
                )
                yield Diagnosis("ptx-too-new", summary, (binary.path,), stage=Stage.RAN)


def device_code(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    """Predicts "invalid device function", even from a node with no GPU."""
    for binary in trial.binaries:
        for gpu in target_gpus(facts, request):
            yield from _for_one_gpu(binary, gpu, trial, facts)


def shadowed_torch_libraries(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    shadows = facts.shadowed_libraries.value
    if shadows:
        # A CUDA module's own cudart or cuBLAS usually does no harm. These two seldom fit.
        fragile = any(
            name in s.used for s in shadows for name in ("/libcudnn", "/libtorch", "/libc10")
        )
        # Only the import shows whether an RPATH keeps the package's own in use.
        is_risk = fragile and facts.torch_import.value
        yield replace(shadowing(shadows), otherwise=Severity.WARNING if is_risk else Severity.INFO)


RULES = (shadowed_torch_libraries,)
TRIAL_RULES = (loading, device_code)
