"""Takes each op of the installed DeepSpeed as far as the request asks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdoctor.children import tasks
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.model.request import Depth
from opdoctor.model.trial import Failure, Installed, Stage, Step, Trial
from opdoctor.providers.deepspeed import listing
from opdoctor.providers.deepspeed.releases import is_placeholder
from opdoctor.torch_jit import user_cache
from opdoctor.torch_jit.build_commands import BuildCommands, read_commands
from opdoctor.torch_jit.full_trials import compiler_slots, with_full_trials
from opdoctor.torch_jit.preflight import preflight
from opdoctor.trials.context import Context
from opdoctor.trials.replies import after, device_for, examined
from opdoctor.trials.torch_worker import SECONDS_PER_STEP, Stack, failure_from

_PREFLIGHT_ONLY = "preflight only, not run"


def listed_ops(stack: Stack) -> list[str] | None:
    """From DeepSpeed's own registry. None if it could not be imported."""
    names = (stack.told("deepspeed") or {}).get("ops")
    return None if names is None else [name for name in names if not is_placeholder(name)]


class DeepSpeedTrials:
    def __init__(
        self, context: Context, stack: Stack, canary: Callable[[], Failure | None]
    ) -> None:
        """`canary` waits for the canary's verdict."""
        self._context, self._stack, self._canary = context, stack, canary
        self._plans: dict[str, BuildCommands] = {}

    def run(self, names: list[str]) -> list[Trial]:
        context = self._context
        told = self._stack.told("plans")
        if told is None:  # a builder crashed or hung, and took the worker with it
            failure = self._stack.failure
            trials = [listing.untried(context.facts, name, "not tried") for name in names]
            return [replace(t, failure=failure) if t.op == failure.activity else t for t in trials]

        context.progress("DeepSpeed", "preflight", brief=True)
        trials = tasks.side_by_side(lambda name: self._planned(name, told[name]), names, 4)
        to_build = {t.op: self._plans[t.op] for t in trials if self._awaits_preflight(t)}
        failures = preflight(context, self._stack, to_build)
        trials = [self._preflighted(t, failures) if t.op in to_build else t for t in trials]
        context.progress("DeepSpeed", None)

        if context.request.depth in (Depth.DEEP, Depth.BUILD):
            return list(with_full_trials(context, trials))
        built = [t for t in trials if t.reached is Stage.PREFLIGHT and t.reuses_build]
        tried = tasks.side_by_side(self._reused, built, compiler_slots(context, cuda=False))
        return list({trial.op: trial for trial in (*trials, *tried)}.values())

    def _awaits_preflight(self, trial: Trial) -> bool:
        return trial.op in self._plans and not trial.reuses_build

    def _planned(self, op: str, told: Mapping[str, Any]) -> Trial:
        facts, request = self._context.facts, self._context.request
        folders = [Path(told[key]) for key in ("folder", "dependency") if key in told]
        trial = listing.untried(facts, op, "", [folder.name for folder in folders[1:]])
        device = listing.is_device_op(facts, op) and told["device_code"] is not False
        if told.get("untested"):
            needs = listing.needs_of(facts, op, builds=False, device=True, plan=None)
            return replace(trial, needs=needs, note="untested on this accelerator")
        if not told["has_check"] or (device and request.no_device):
            trial = replace(trial, goal=Stage.LOADED)

        failure, plan = failure_from(told, Step.PREFLIGHT), None
        if told.get("prebuilt"):
            trial = replace(trial, artefact=told["path"], reuses_build=True)
        elif "folder" in told:
            deadline = Deadline(request.time_for(SECONDS_PER_STEP))
            read = read_commands(self._context.supervisor, folders[0], deadline)
            if isinstance(read, Failure):
                failure = read
            else:
                plan = self._plans[op] = read
                trial = replace(
                    trial,
                    reuses_build=self._is_up_to_date(folders, deadline),
                    archs=plan.archs,
                    tied_to_this_cpu=plan.uses("-march=native") or plan.uses("-mcpu=native"),
                    lacks_gpu_support=told["cpu_only_build"] and facts.on_cuda and not device,
                )
        needs = listing.needs_of(facts, op, builds=not trial.reuses_build, device=device, plan=plan)
        reached = Stage.PREFLIGHT if trial.reuses_build else Stage.NONE
        return replace(trial, needs=needs, failure=failure, reached=reached)

    def _is_up_to_date(self, planned: list[Path], deadline: Deadline) -> bool:
        supervisor = self._context.supervisor
        for folder in planned:
            cached = listing.cache_folder(self._context.facts, folder.name)
            if cached is None or not user_cache.is_up_to_date(supervisor, cached, folder, deadline):
                return False
        return True

    def _preflighted(self, trial: Trial, failures: Mapping[str, Failure]) -> Trial:
        canary = self._canary()
        failure = failures.get(trial.op)
        if canary:  # which says it better than a test library that crashes the same way
            return replace(trial, failure=failure if failure and failure.step.is_build else None)
        if failure:
            return replace(trial, failure=failure)
        stale = trial.installed is Installed.CACHED
        note = "preflight only; will rebuild" if stale else _PREFLIGHT_ONLY
        return replace(trial, reached=Stage.PREFLIGHT, note=note)

    def _reused(self, trial: Trial) -> Trial:
        """What is built already costs nothing to load, so even the default report does."""
        context, cache = self._context, self._context.facts.extension_cache.value
        arguments = {
            "op": trial.op,
            "cache": cache.path if cache else "",
            "device": device_for(context, trial),
            "folder": str(self._stack.folder),
        }
        nvidia = context.facts.nvidia.value
        if context.python and trial.goal is Stage.RAN and nvidia and nvidia.visible:
            # CUDA does not survive a fork, and next to a GPU even host ops may call it.
            deadline = Deadline(context.request.time_for(SECONDS_PER_STEP))
            task = (context.python, "providers.deepspeed.worker.ops.reuse", arguments, deadline)
            reply = run_worker(context.supervisor, *task, variables=self._stack.variables)
        else:
            reply = self._stack.ask("providers.deepspeed.worker.ops.reuse", **arguments)
        trial = after(trial, reply)
        if trial.artefact:
            trial = replace(trial, binaries=(examined(context, trial.artefact, reply),))
        return trial
