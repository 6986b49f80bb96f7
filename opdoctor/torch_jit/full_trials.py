"""Full trials: a provider's own builder builds and loads the op, on a copy of the user's cache."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from opdoctor.children import tasks
from opdoctor.children.worker import Reply
from opdoctor.files import names_in
from opdoctor.model.request import Command
from opdoctor.model.trial import (
    Failure,
    FailureKind,
    Installed,
    Rebuild,
    Requirement,
    Step,
    Trial,
)
from opdoctor.torch_jit import user_cache
from opdoctor.trials.context import Context
from opdoctor.trials.replies import after, examined

_TRIAL_SECONDS = 3600
# One compiler's peak on torch's headers is 1.6 GB for g++, and more for nvcc.
_BYTES_PER_COMPILER = {False: 2 << 30, True: 4 << 30}
_COMPILERS_PER_OP = 4  # most ops have no more files than this
_ACTIVITY = {Step.COMPILE: "compiling", Step.LOAD: "loading", Step.RUN: "running"}


@dataclass(frozen=True)
class Builder:
    title: str  # of its provider
    task: str  # builds, loads and runs an op, given `op`, `device`, `folder` and `ignore_prebuilt`
    device_for: Callable[[Context, Trial], str | None]


def compiler_slots(context: Context, *, cuda: bool) -> int:
    cpu, memory = context.facts.cpu.value, context.facts.memory.value
    limits = [cpu.usable_cores if cpu else 1]
    limits.append(memory.available // _BYTES_PER_COMPILER[cuda] if memory else 1)
    if re.fullmatch("[0-9]{1,6}", asked := context.facts.variable("MAX_JOBS") or ""):
        limits.append(int(asked) or limits[0])
    return max(1, min(limits))


class FullTrials:
    def __init__(self, context: Context, trials: Sequence[Trial], builder: Builder) -> None:
        self._context, self._trials, self._builder = context, trials, builder
        slots = compiler_slots(
            context, cuda=any(Requirement.NVCC in trial.requires for trial in trials)
        )
        self._lanes = max(1, min(len(trials), slots // _COMPILERS_PER_OP))
        self._jobs = slots // self._lanes

    def run(self) -> list[Trial]:
        return tasks.side_by_side(self._try, self._trials, self._lanes)

    def _label(self, trial: Trial) -> str:
        place = f"{self._trials.index(trial) + 1} of {len(self._trials)}"
        return f"{self._builder.title} {trial.op} ({place})"

    def _try(self, trial: Trial) -> Trial:
        try:
            with self._turn_to_build(trial):
                return self._prove(trial)
        except OSError as error:  # in copying the cache out
            return replace(trial, failure=Failure(Step.START, FailureKind.ERROR, str(error)))
        finally:
            self._context.progress(self._label(trial), None)

    def _turn_to_build(self, trial: Trial) -> AbstractContextManager[None]:
        """Waits for other ranks that run `build`, so that their result can be reused."""
        if not (self._keeps and trial.folders):
            return nullcontext()
        return user_cache.turn_for(
            Path(trial.folders[0].path),
            self._context.deadline(_TRIAL_SECONDS),
            lambda: self._context.progress(self._label(trial), "waiting for another build"),
        )

    def _prove(self, trial: Trial) -> Trial:
        result, root = self._attempt(trial, clean=False)
        if result.failure and result.failure.step not in (Step.START, Step.IMPORT):
            from_nothing = not any(names_in(folder.path) for folder in trial.folders)
            if from_nothing and trial.installed is not Installed.PREBUILT:
                return replace(result, rebuild=Rebuild.FAILS)
            again, root = self._attempt(trial, clean=True)
            result = replace(result, rebuild=Rebuild.FAILS if again.failure else Rebuild.PASSES)
            # A clean build can replace a cached one, but the job would ignore it for a prebuilt.
            if self._keeps and not again.failure and trial.installed is not Installed.PREBUILT:
                result = again
        return self._keep(result, root) if self._keeps and not result.failure else result

    @property
    def _keeps(self) -> bool:
        return self._context.request.command is Command.BUILD

    def _attempt(self, trial: Trial, *, clean: bool) -> tuple[Trial, Path]:
        context, label = self._context, self._label(trial)
        folder = context.supervisor.folder(trial.op)
        variables = {**context.variables_in(folder), "MAX_JOBS": str(self._jobs)}
        root = Path(variables["TORCH_EXTENSIONS_DIR"])
        for cached in () if clean else (Path(place.path) for place in trial.folders):
            user_cache.copy_out(cached, root / cached.name)

        shown = [""]

        def show(reply: Reply, line: str) -> None:
            activity = _ACTIVITY.get(reply.steps[-1])
            if files := re.match(r"\[(\d+)/(\d+)\] ", line):
                activity = f"compiling, {files[1]} of {files[2]} done"
            elif line:
                return
            if activity and activity != shown[0]:
                shown[0] = activity
                context.progress(label, activity)

        context.progress(label, "building again from nothing" if clean else "starting")
        device = self._builder.device_for(context, trial)
        arguments = {
            "op": trial.op,
            "device": device,
            "folder": str(folder),
            "ignore_prebuilt": clean,
        }
        deadline = context.deadline(_TRIAL_SECONDS)
        reply = context.run(
            self._builder.task, arguments, deadline, variables=variables, on_news=show
        )
        result = after(trial, reply)
        built = root / trial.op / f"{trial.op}.so"
        if trial.reuses_build and not clean and trial.artefact:
            result = replace(result, binaries=(examined(context, trial.artefact, reply),))
        elif Step.LOAD in reply.steps and built.exists():
            result = replace(result, binaries=(examined(context, str(built), reply),))
        return result, root

    def _keep(self, trial: Trial, root: Path) -> Trial:
        if not trial.folders:  # it is prebuilt
            return trial
        try:
            for cached in (Path(place.path) for place in reversed(trial.folders)):
                user_cache.publish(root / cached.name, cached)
        except OSError as error:
            complaint = f"cannot write to {cached}: {error.strerror}"
            return replace(trial, failure=Failure(Step.KEEP, FailureKind.ERROR, complaint))
        artefact = str(Path(trial.folders[0].path, f"{trial.op}.so"))
        return replace(trial, installed=Installed.CACHED, artefact=artefact)


def with_full_trials(
    context: Context, trials: Sequence[Trial], builder: Builder
) -> tuple[Trial, ...]:
    """Takes further those that passed preflight, unless the job would stop at their cache."""
    ready = [
        trial
        for trial in trials
        if trial.awaits_full_trial and not any(folder.stops_the_job for folder in trial.folders)
    ]
    further = dict(zip(ready, FullTrials(context, ready, builder).run(), strict=True))
    return tuple(further.get(trial, trial) for trial in trials)
