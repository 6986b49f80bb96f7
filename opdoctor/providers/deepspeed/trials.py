"""Puts DeepSpeed's ops through preflight, and runs those that are built already."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdoctor.children import tasks
from opdoctor.children.forks import ForkServer
from opdoctor.children.tasks import Deadline
from opdoctor.model.request import Command, Depth
from opdoctor.model.trial import Failure, Installed, Requirement, Stage, Step, Trial
from opdoctor.providers.deepspeed import listing
from opdoctor.torch_jit import user_cache
from opdoctor.torch_jit.build_commands import BuildCommands, read_commands
from opdoctor.torch_jit.full_trials import compiler_slots
from opdoctor.torch_jit.preflight import preflight
from opdoctor.trials.context import Context
from opdoctor.trials.replies import after, examined, failure_from

WORKER = "providers.deepspeed.worker"
_CPU_INFO_SECONDS = 10


def saved_cpu_info(context: Context) -> str:
    """Saves what builders will ask about the CPU. Returns the file, or "" to let them ask."""
    try:
        path = str(context.supervisor.folder("cpu") / "info.json")
    except OSError:
        return ""
    reply = context.run(
        f"{WORKER}.cpu_info.save", {"path": path}, context.deadline(_CPU_INFO_SECONDS)
    )
    return "" if reply.failure else path


def device_for(context: Context, trial: Trial) -> str | None:
    """The device for an op's check. A host op runs regardless, and uses a GPU to copy back."""
    if context.devices and listing.accelerator_of(context.facts) == "cuda":
        return f"cuda:{context.devices[0]}"
    return None if Requirement.DEVICE in trial.requires else "cpu"


class QuickTrials:
    def __init__(self, context: Context, worker: ForkServer) -> None:
        self._context, self._worker = context, worker
        self._builds: dict[str, BuildCommands] = {}

    def run(self, names: list[str]) -> list[Trial]:
        context = self._context
        plans = self._worker.reply("plans")
        if plans is None:  # a builder crashed or hung, and took the worker with it
            failure = self._worker.failure
            trials = [listing.untried(context.facts, name, "not tried") for name in names]
            return [replace(t, failure=failure) if t.op == failure.activity else t for t in trials]

        context.progress("DeepSpeed", "preflight", brief=True)
        trials = tasks.side_by_side(lambda name: self._planned(name, plans[name]), names, 4)
        to_build = {t.op: self._builds[t.op] for t in trials if self._awaits_preflight(t)}
        failures = preflight(context, to_build)
        trials = [self._preflighted(t, failures) if t.op in to_build else t for t in trials]
        context.progress("DeepSpeed", None)

        if context.request.depth is Depth.DEEP or context.request.command is Command.BUILD:
            return trials  # each gets a full trial
        built = [t for t in trials if t.reached is Stage.PREFLIGHT and t.reuses_build]
        tried = tasks.side_by_side(self._reused, built, compiler_slots(context, cuda=False))
        return list({trial.op: trial for trial in (*trials, *tried)}.values())

    def _awaits_preflight(self, trial: Trial) -> bool:
        return trial.op in self._builds and not trial.reuses_build

    def _planned(self, op: str, plan: Mapping[str, Any]) -> Trial:
        facts, request = self._context.facts, self._context.request
        folders = [Path(plan[key]) for key in ("folder", "dependency") if key in plan]
        trial = listing.untried(facts, op, "", [folder.name for folder in folders[1:]])
        device = listing.is_device_op(facts, op) and plan["device_code"] is not False
        if plan.get("untested"):
            requires = listing.requirements_of(facts, op, builds=False, device=True, commands=None)
            return replace(trial, requires=requires, note="untested on this accelerator")
        if not plan["has_check"] or (device and request.no_device):
            trial = replace(trial, goal=Stage.LOADED)

        failure, commands = failure_from(plan, Step.PREFLIGHT), None
        if plan.get("prebuilt"):
            trial = replace(trial, artefact=plan["path"], reuses_build=True)
        elif "folder" in plan:
            deadline = self._context.deadline()
            read = read_commands(self._context.supervisor, folders[0], deadline)
            if isinstance(read, Failure):
                failure = read
            else:
                commands = self._builds[op] = read
                trial = replace(
                    trial,
                    reuses_build=self._is_up_to_date(folders, deadline),
                    archs=commands.archs,
                    tied_to_this_cpu=commands.uses("-march=native")
                    or commands.uses("-mcpu=native"),
                    lacks_gpu_support=plan["cpu_only_build"] and facts.on_cuda and not device,
                )
        requires = listing.requirements_of(
            facts, op, builds=not trial.reuses_build, device=device, commands=commands
        )
        reached = Stage.PREFLIGHT if trial.reuses_build else Stage.NONE
        return replace(trial, requires=requires, failure=failure, reached=reached)

    def _is_up_to_date(self, planned: list[Path], deadline: Deadline) -> bool:
        supervisor = self._context.supervisor
        for folder in planned:
            cached = listing.cache_folder(self._context.facts, folder.name)
            if cached is None or not user_cache.is_up_to_date(supervisor, cached, folder, deadline):
                return False
        return True

    def _preflighted(self, trial: Trial, failures: Mapping[str, Failure]) -> Trial:
        canary = self._context.canary and self._context.canary.result()
        failure = failures.get(trial.op)
        if canary:  # which says it better than a test library that crashes the same way
            return replace(trial, failure=failure if failure and failure.step.is_build else None)
        if failure:
            return replace(trial, failure=failure)
        stale = trial.installed is Installed.CACHED
        note = "preflight only; will rebuild" if stale else "preflight only, not run"
        return replace(trial, reached=Stage.PREFLIGHT, note=note)

    def _reused(self, trial: Trial) -> Trial:
        """Loads and runs an op that is built already, which is quick enough for any report."""
        context, cache = self._context, self._context.facts.extension_cache.value
        arguments: dict[str, Any] = {
            "op": trial.op,
            "cache": cache.path if cache else "",
            "device": device_for(context, trial),
            "folder": str(context.supervisor.folder(trial.op)),
        }
        # CUDA does not survive a fork, and next to a GPU even host ops may call it.
        fresh = trial.goal is Stage.RAN and context.sees_a_gpu
        reply = self._worker.run(f"{WORKER}.ops.reuse", fresh=fresh, **arguments)
        trial = after(trial, reply)
        if trial.artefact:
            trial = replace(trial, binaries=(examined(context, trial.artefact, reply),))
        return trial
