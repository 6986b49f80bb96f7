"""Examines and loads the binaries of any installed package."""

from __future__ import annotations

import os
from dataclasses import replace

from opdoctor.binaries import elf
from opdoctor.children.worker import Reply
from opdoctor.model.trial import Installed, Need, Provider, Stage, Step, Trial
from opdoctor.probes.package_files import PackageFiles
from opdoctor.trials.bench import Bench
from opdoctor.trials.deepspeed.loaded import examined
from opdoctor.trials.stack import Stack


def _is_module(path: str, dotted_name: str) -> bool:
    try:
        return bool(elf.defined_among(path, [f"PyInit_{dotted_name.rpartition('.')[2]}"]))
    except elf.Damaged:
        return True


def _untried(package: PackageFiles, part: str, artefact: str | None = None) -> Trial:
    return Trial(
        Provider.PACKAGE,
        package.name,
        part,
        frozenset({Need.PYTHON}),
        Stage.LOADED,
        installed=Installed.PREBUILT if artefact else Installed.NO,
        artefact=artefact,
        reuses_build=True,
    )


def _to_judge(package: PackageFiles, imported: Reply) -> dict[str, str | None]:
    """By path: a module's name, or None for a plain library.

    Some packages ship a plain library for each CUDA version and load one, so the rest do not count.
    """
    modules = {path: name for path, name in package.binaries.items() if _is_module(path, name)}
    plain = [path for path in package.binaries if path not in modules]
    used = [path for path in plain if os.path.realpath(path) in imported.data.get("libraries", ())]
    return {
        **modules,
        **dict.fromkeys(used if used or (modules and not imported.failure) else plain),
    }


def try_package(bench: Bench, stack: Stack | None, package: PackageFiles) -> list[Trial]:
    """With no stack, the files are only read."""
    if not package.binaries:
        return [replace(_untried(package, "kernel"), note="no compiled code")]
    bench.progress(package.name, "loading")
    imported = stack.ask("loading.package", modules=package.modules) if stack else Reply()
    trials = []
    for path, module in _to_judge(package, imported).items():
        trial, reply = _untried(package, package.binaries[path], path), Reply()
        if stack:
            parents = package.modules
            reply = stack.ask("loading.package_binary", path=path, module=module, parents=parents)
            reached = Stage.BUILT if reply.failure else Stage.LOADED
            trial = replace(trial, reached=reached, failure=reply.failure, note="loaded")
        else:
            trial = replace(trial, note="read, not loaded")
        trials.append(replace(trial, binaries=(examined(bench, path, reply),)))
    if imported.failure and not any(trial.failure for trial in trials):
        failure = replace(imported.failure, step=Step.IMPORT)
        trials.append(
            replace(_untried(package, "import", package.name), failure=failure, artefact=None)
        )
    bench.progress(package.name, None)
    return trials
