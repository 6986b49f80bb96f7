"""Runs all the trials of one examination, side by side where they do not depend on each other."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from opdoctor.children import tasks
from opdoctor.errors import InputError, check_names
from opdoctor.model.facts import Facts, absent, known
from opdoctor.model.request import Depth
from opdoctor.model.trial import Failure, Observations, Provider, Trial
from opdoctor.providers.bundled import ops as bundled_ops
from opdoctor.providers.bundled.trials import BundledTrials
from opdoctor.providers.deepspeed import listing
from opdoctor.providers.deepspeed.job import trials as job
from opdoctor.providers.deepspeed.trials import DeepSpeedTrials, listed_ops
from opdoctor.torch_jit.canary import try_canary
from opdoctor.trials.context import Context
from opdoctor.trials.torch_worker import Stack, imports_deepspeed


def _bundled_names(context: Context) -> tuple[str, ...]:
    return () if context.request.provider is Provider.DEEPSPEED else bundled_ops.NAMES


def _check_request(context: Context) -> None:
    """Before any work. Only DeepSpeed's import tells which of its ops this accelerator has."""
    python, request = context.facts.python.value, context.request
    if request.provider is Provider.DEEPSPEED and python and not context.deepspeed:
        raise InputError(f"--provider deepspeed: it is not installed for {python.executable}")
    if not context.deepspeed:
        check_names(request.ops, bundled_ops.NAMES, "op")


def _open_stack(context: Context) -> Stack | None:
    if not context.can_import or context.facts.torch.value is None:
        return None
    if context.request.depth is Depth.BUILD and not imports_deepspeed(context):
        return None  # the bundled ops need no torch
    try:
        return Stack(context, with_deepspeed=imports_deepspeed(context))
    except OSError:  # no scratch folder, which the bundled trials report
        return None


def _check_against_registry(context: Context, names: list[str]) -> None:
    unlisted = [name for name in context.request.ops if name not in names]
    elsewhere = listing.names_in_files(context.facts) if unlisted else []
    check_names((name for name in unlisted if name not in elsewhere), names, "op")
    # To a check, an op of another accelerator is one that the job will not get.
    if unlisted and context.request.depth is not Depth.CHECK:
        accelerator = listing.accelerator_of(context.facts)
        hint = " For a CUDA op, pass --accelerator cuda." if accelerator != "cuda" else ""
        raise InputError(f"DeepSpeed has no {unlisted[0]} on its {accelerator} accelerator.{hint}")


def _deepspeed_trials(
    context: Context, stack: Stack | None, canary: Future[Failure | None] | None
) -> list[Trial]:
    request = context.request
    if not context.deepspeed:
        return []
    listed = listed_ops(stack) if stack and imports_deepspeed(context) else None
    if listed is None:
        names = listing.recorded_names(context.facts)
        if any(op not in names for op in request.selected or ()):
            names += listing.names_in_files(context.facts)
        check_names(request.ops, [*_bundled_names(context), *names], "op")
    else:
        _check_against_registry(context, [*_bundled_names(context), *listed])
        names = listed
    names = list(filter(request.examines, dict.fromkeys(names)))
    if listed is None or stack is None or canary is None:
        return [
            listing.untried(context.facts, name, context.skip_reason() or "not tried")
            for name in names
        ]
    return DeepSpeedTrials(context, stack, canary.result).run(names)


def _missing_ops(context: Context, trials: Sequence[Trial]) -> list[Trial]:
    """Rows for the ops that the job needs and no provider has."""
    request, tried = context.request, {trial.op for trial in trials}
    if request.provider is Provider.BUNDLED:
        return []
    wanted = (op for op in request.selected or () if not request.is_optional(op))
    return [listing.missing(context.facts, op) for op in wanted if op not in tried]


def _package_trials(context: Context, stack: Stack | None) -> tuple[Facts, list[Trial]]:
    """Returns the facts as well, with the origins of the packages added."""
    facts, python = context.facts, context.facts.python.value
    if not (context.request.packages and python):
        return facts, []
    # Imported here: they bring pyelftools, which --quick cannot afford.
    from opdoctor.probes.package_files import find_package
    from opdoctor.providers.package.provider import try_package

    names, environment = dict.fromkeys(context.request.packages), context.supervisor.environment
    packages = [find_package(name, python, environment) for name in names]
    origins = {package.name: package.origin for package in packages} | {
        **(facts.origins.value or {})
    }
    load = not (context.skip_reason() or (stack and stack.torch_failure))
    trials = [trial for package in packages for trial in try_package(context, package, load=load)]
    return replace(facts, origins=known(origins, "package metadata")), trials


def try_everything(context: Context) -> tuple[Facts, Observations]:
    """Returns the facts as well, because the imports and the job's trials add to them."""
    _check_request(context)
    stack = _open_stack(context)
    bundled = tasks.start(BundledTrials(context).run) if _bundled_names(context) else None
    resources = tasks.start(job.try_resources, context)
    observed, canary = Observations(), None
    with stack or contextlib.nullcontext():
        if stack:
            context.progress("torch", "importing", brief=True)
            if stack.has_canary and not stack.torch_failure:
                canary = tasks.start(try_canary, context, stack)
            context = replace(context, facts=stack.with_imports(context.facts))
            observed = Observations((), stack.torch_failure, stack.deepspeed_failure)
            context.progress("torch", None)
        facts, others = _package_trials(context, stack)
        others += _deepspeed_trials(context, stack, canary)
        if stack and canary and context.request.config and facts.deepspeed_import.value:
            facts = replace(facts, config=job.read_config(context, stack, context.request.config))
        if canary:
            observed = replace(observed, canary=canary.result())
            failure = observed.canary
            builds = absent(failure.last_words) if failure else known(True, "a test extension ran")
            facts = replace(facts, torch_extensions=builds)
    trials = [*(bundled.result() if bundled else ()), *others]
    trials += _missing_ops(context, trials)
    return replace(facts, **resources.result()), replace(observed, trials=tuple(trials))
