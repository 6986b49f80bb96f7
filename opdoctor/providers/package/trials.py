"""Examines and loads the binaries of any installed package."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opdoctor.children.worker import Reply
from opdoctor.model.disk import Binary
from opdoctor.model.trial import Installed, Requirement, Stage, Step, Trial
from opdoctor.probes.package_files import PackageFiles
from opdoctor.trials.context import Context
from opdoctor.trials.replies import examined


def _is_module(path: str, dotted_name: str) -> bool:
    from opdoctor.binaries import elf  # here, because pyelftools is slow to load

    try:
        return bool(elf.defined_among(path, [f"PyInit_{dotted_name.rpartition('.')[2]}"]))
    except elf.Damaged:
        return True


def _untried(package: PackageFiles, part: str, artefact: str | None = None) -> Trial:
    return Trial(
        "package",
        package.name,
        part,
        frozenset({Requirement.PYTHON}),
        Stage.LOADED,
        installed=Installed.PREBUILT if artefact else Installed.NO,
        artefact=artefact,
        reuses_build=True,
        package=package.name,
    )


def _to_judge(package: PackageFiles, imported: Reply) -> dict[str, str | None]:
    """Picks the binaries that count, by path: a module's name, or None for a library.

    Some packages ship a plain library for each CUDA version and load one, so the rest do not count.
    """
    modules = {path: name for path, name in package.binaries.items() if _is_module(path, name)}
    plain = [path for path in package.binaries if path not in modules]
    used = [path for path in plain if os.path.realpath(path) in imported.data.get("libraries", ())]
    return {
        **modules,
        **dict.fromkeys(used if used or (modules and not imported.failure) else plain),
    }


def _in_a_fresh_worker(context: Context, task: str, package: PackageFiles, **more: object) -> Reply:
    arguments = {"modules": package.modules, "torch": bool(context.facts.torch.value), **more}
    task = f"providers.package.worker.load.{task}"
    return context.run_as_a_job(task, arguments, context.deadline())


def _load_each(
    context: Context, package: PackageFiles, binaries: Mapping[str, str | None]
) -> Iterator[Reply]:
    """Loads as many as each worker can. A failure counts only for the first that it tries."""
    pending = list(binaries.items())
    while pending:
        reply = _in_a_fresh_worker(context, "package_binaries", package, binaries=pending)
        loaded = reply.data.get("loaded", 0)
        yield from [Reply(reply.data)] * loaded if loaded else [reply]
        pending = pending[loaded or 1 :]


def _with_alternatives(trials: list[Trial], imported: Reply) -> list[Trial]:
    """Tells each trial which other binaries could serve a GPU that its own has no code for."""
    mapped = imported.data.get("libraries", ())
    every = [binary for trial in trials for binary in trial.binaries]
    in_use = [binary for binary in every if os.path.realpath(binary.path) in mapped]

    def others(own: Binary) -> tuple[Binary, ...]:
        return tuple(other for other in (in_use if own in in_use else every) if other is not own)

    return [replace(trial, alternatives=others(trial.binaries[0])) for trial in trials]


def try_package(context: Context, package: PackageFiles, *, load: bool) -> list[Trial]:
    """Reads a package's binaries, and with `load` also loads them."""
    if not package.binaries:
        return [replace(_untried(package, "kernel"), note="no compiled code")]
    context.progress(package.name, "loading")
    imported = _in_a_fresh_worker(context, "package", package) if load else Reply()
    binaries = _to_judge(package, imported)
    replies = _load_each(context, package, binaries) if load else [Reply()] * len(binaries)
    trials = []
    for path, reply in zip(binaries, replies, strict=True):
        trial = replace(_untried(package, package.binaries[path], path), note="read, not loaded")
        if load:
            reached = Stage.BUILT if reply.failure else Stage.LOADED
            trial = replace(trial, reached=reached, failure=reply.failure, note="loaded")
        trials.append(replace(trial, binaries=(examined(context, path, reply),)))
    trials = _with_alternatives(trials, imported)
    if imported.failure and not any(trial.failure for trial in trials):
        failure = replace(imported.failure, step=Step.IMPORT)
        trials.append(
            replace(_untried(package, "import", package.name), failure=failure, artefact=None)
        )
    context.progress(package.name, None)
    return trials
