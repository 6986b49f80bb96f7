"""Each DeepSpeed op as it stands before anything is tried: where it is, and what it requires."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from opdoctor.errors import InputError, check_names
from opdoctor.files import text_of
from opdoctor.model.facts import Facts
from opdoctor.model.request import Command, Request
from opdoctor.model.trial import Installed, Requirement, Stage, Trial
from opdoctor.providers.bundled import ops as bundled_ops
from opdoctor.providers.deepspeed import releases
from opdoctor.torch_jit.build_commands import BuildCommands
from opdoctor.torch_jit.cache_folders import examine_folder

_ALWAYS = {Requirement.PYTHON, Requirement.TORCH, Requirement.EXTENSION_CACHE}
_TO_BUILD = {Requirement.COMPILER, Requirement.TORCH_BUILD}
_TO_BUILD_FOR_CUDA = {Requirement.NVCC, Requirement.TORCH_CUDA_BUILD, Requirement.JIT_ARCHS}
_USUAL_OPS = ("cpu_adam", "fused_adam")


def accelerator_of(facts: Facts) -> str:
    """Gives the accelerator in DeepSpeed's words: its own choice, where that is known."""
    deepspeed, ours = facts.deepspeed.value, facts.accelerator.value
    name = (deepspeed and deepspeed.accelerator) or (ours.name if ours else "cpu")
    return "cuda" if name == "rocm" else name


def recorded_names(facts: Facts) -> list[str]:
    """Lists the ops that the installer recorded, for the accelerator of that time."""
    deepspeed = facts.deepspeed.value
    return sorted(deepspeed.recorded_ops or _USUAL_OPS) if deepspeed else []


def names_in_files(facts: Facts) -> list[str]:
    """The ops of every accelerator, to tell a typo from an op that the record does not list."""
    builders = Path(facts.deepspeed.value.path, "ops/op_builder") if facts.deepspeed.value else None
    sources = map(text_of, sorted(builders.glob("**/*.py")) if builders else ())
    return [name for source in sources for name in re.findall(r'^ +NAME = "(\w+)"', source, re.M)]


def cache_folder(facts: Facts, op: str) -> Path | None:
    root = facts.extension_cache.value
    return Path(root.path, op) if root else None


def is_prebuilt(facts: Facts, op: str) -> bool:
    deepspeed = facts.deepspeed.value
    if deepspeed is None or op not in deepspeed.prebuilt_ops:
        return False
    return deepspeed.built_for in (None, accelerator_of(facts))


def requirements_of(
    facts: Facts, op: str, *, builds: bool, device: bool, commands: BuildCommands | None
) -> frozenset[Requirement]:
    requires = set(_ALWAYS)
    if device:
        requires |= {Requirement.DEVICE, Requirement.CUDA_ACCELERATOR}
    if builds:
        requires |= _TO_BUILD
        # A host op can have CUDA parts: cpu_adam's copy-back, up to DeepSpeed 0.14.2.
        uses_nvcc = any(command.is_cuda for command in commands.compiles) if commands else device
        if uses_nvcc and not (facts.torch.value and facts.torch.value.hip):
            requires |= _TO_BUILD_FOR_CUDA
            version = facts.deepspeed.value.version if facts.deepspeed.value else ""
            requires |= (
                set() if releases.jit_ignores_arch_list(version) else {Requirement.ARCH_LIST}
            )
        if commands.uses("-laio") if commands else op in ("async_io", "gds"):
            requires.add(Requirement.LIBAIO)
        if commands.uses("-fopenmp") if commands else op.startswith("cpu_"):
            requires.add(Requirement.OPENMP)
    return frozenset(requires)


def is_device_op(facts: Facts, op: str) -> bool:
    return accelerator_of(facts) != "cpu" and not releases.runs_on_host(op)


def untried(facts: Facts, op: str, note: str, also_loads: Iterable[str] = ()) -> Trial:
    folder, torch = cache_folder(facts, op), facts.torch.value
    installed, artefact, folders = Installed.NO, None, []
    if is_prebuilt(facts, op):
        installed = Installed.PREBUILT
    elif folder and torch:
        folders = [examine_folder(folder.parent / name, torch) for name in (op, *also_loads)]
        if os.path.isfile(folder / f"{op}.so"):
            installed, artefact = Installed.CACHED, str(folder / f"{op}.so")
    builds, device = installed is Installed.NO, is_device_op(facts, op)
    return Trial(
        "deepspeed",
        op,
        "kernel",
        requirements_of(facts, op, builds=builds, device=device, commands=None),
        Stage.RAN,
        installed=installed,
        artefact=artefact,
        note=note,
        folders=tuple(folders),
        twin="bundled",
    )


def missing(facts: Facts, op: str) -> Trial:
    """Makes the row of an op that the job needs, and that is not there to be tried."""
    if facts.deepspeed.value is None:
        return Trial("deepspeed", op, "kernel", frozenset(), note="needs DeepSpeed")
    requires = set() if releases.runs_on_host(op) else {Requirement.CUDA_ACCELERATOR}
    note = f"DeepSpeed has none for {accelerator_of(facts)}"
    return Trial("deepspeed", op, "kernel", frozenset(requires), note=note)


def check_named_ops(facts: Facts, request: Request, listed: list[str] | None) -> None:
    """Raises InputError for an op that is not there. `listed` is None without an import."""
    twins = () if "bundled" in request.selection.left_out else bundled_ops.NAMES
    own = recorded_names(facts) if listed is None else listed
    unlisted = [op for op in request.ops if "/" not in op and op not in (*twins, *own)]
    unlisted += [op for op in request.named_ops_of("deepspeed") if op not in own]
    elsewhere = names_in_files(facts) if unlisted else []
    check_names((op for op in unlisted if op not in elsewhere), (*twins, *own), "op")
    # To a check, an op of another accelerator is one that the job will not get.
    if unlisted and listed is not None and request.command is not Command.CHECK:
        accelerator = accelerator_of(facts)
        hint = " For a CUDA op, pass --accelerator cuda." if accelerator != "cuda" else ""
        raise InputError(f"DeepSpeed has no {unlisted[0]} on its {accelerator} accelerator.{hint}")
