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
from opdoctor.trials import job
from opdoctor.trials.bench import Bench
from opdoctor.trials.bundled import ops as bundled_ops
from opdoctor.trials.bundled.trials import BundledTrials
from opdoctor.trials.canary import try_canary
from opdoctor.trials.deepspeed import rows
from opdoctor.trials.deepspeed.trials import DeepSpeedTrials, listed_ops
from opdoctor.trials.stack import Stack, imports_deepspeed


def _bundled_names(bench: Bench) -> tuple[str, ...]:
    return () if bench.request.provider is Provider.DEEPSPEED else bundled_ops.NAMES


def _check_request(bench: Bench) -> None:
    """Before any work. Only DeepSpeed's import tells which of its ops this accelerator has."""
    python, request = bench.facts.python.value, bench.request
    if request.provider is Provider.DEEPSPEED and python and not bench.deepspeed:
        raise InputError(f"--provider deepspeed: it is not installed for {python.executable}")
    if not bench.deepspeed:
        check_names(request.ops, bundled_ops.NAMES, "op")


def _open_stack(bench: Bench) -> Stack | None:
    if not bench.can_import or bench.facts.torch.value is None:
        return None
    if bench.request.depth is Depth.BUILD and not imports_deepspeed(bench):
        return None  # the bundled ops need no torch
    try:
        return Stack(bench, with_deepspeed=imports_deepspeed(bench))
    except OSError:  # no scratch folder, which the bundled trials report
        return None


def _check_against_registry(bench: Bench, names: list[str]) -> None:
    unlisted = [name for name in bench.request.ops if name not in names]
    elsewhere = rows.names_in_files(bench.facts) if unlisted else []
    check_names((name for name in unlisted if name not in elsewhere), names, "op")
    # To a check, an op of another accelerator is one that the job will not get.
    if unlisted and bench.request.depth is not Depth.CHECK:
        accelerator = rows.accelerator_of(bench.facts)
        hint = " For a CUDA op, pass --accelerator cuda." if accelerator != "cuda" else ""
        raise InputError(f"DeepSpeed has no {unlisted[0]} on its {accelerator} accelerator.{hint}")


def _deepspeed_trials(
    bench: Bench, stack: Stack | None, canary: Future[Failure | None] | None
) -> list[Trial]:
    request = bench.request
    if not bench.deepspeed:
        return []
    listed = listed_ops(stack) if stack and imports_deepspeed(bench) else None
    if listed is None:
        names = rows.recorded_names(bench.facts)
        if any(op not in names for op in request.selected or ()):
            names += rows.names_in_files(bench.facts)
        check_names(request.ops, [*_bundled_names(bench), *names], "op")
    else:
        _check_against_registry(bench, [*_bundled_names(bench), *listed])
        names = listed
    names = list(filter(request.examines, dict.fromkeys(names)))
    if listed is None or stack is None or canary is None:
        return [rows.untried(bench.facts, name, bench.excuse() or "not tried") for name in names]
    return DeepSpeedTrials(bench, stack, canary.result).run(names)


def _missing_ops(bench: Bench, trials: Sequence[Trial]) -> list[Trial]:
    """Rows for the ops that the job needs and no provider has."""
    request, tried = bench.request, {trial.op for trial in trials}
    if request.provider is Provider.BUNDLED:
        return []
    wanted = (op for op in request.selected or () if not request.is_optional(op))
    return [rows.missing(bench.facts, op) for op in wanted if op not in tried]


def _package_trials(bench: Bench, stack: Stack | None) -> tuple[Facts, list[Trial]]:
    """Returns the facts as well, with the origins of the packages added."""
    facts, python = bench.facts, bench.facts.python.value
    if not (bench.request.packages and python):
        return facts, []
    # Imported here: they bring pyelftools, which --quick cannot afford.
    from opdoctor.probes.package_files import find_package
    from opdoctor.trials.packages import try_package

    names, environment = dict.fromkeys(bench.request.packages), bench.supervisor.environment
    packages = [find_package(name, python, environment) for name in names]
    origins = {package.name: package.origin for package in packages} | {
        **(facts.origins.value or {})
    }
    load = not (bench.excuse() or (stack and stack.torch_failure))
    trials = [trial for package in packages for trial in try_package(bench, package, load=load)]
    return replace(facts, origins=known(origins, "package metadata")), trials


def try_everything(bench: Bench) -> tuple[Facts, Observations]:
    """Returns the facts as well, because the imports and the job's trials add to them."""
    _check_request(bench)
    stack = _open_stack(bench)
    bundled = tasks.start(BundledTrials(bench).run) if _bundled_names(bench) else None
    resources = tasks.start(job.try_resources, bench)
    observed, canary = Observations(), None
    with stack or contextlib.nullcontext():
        if stack:
            bench.progress("torch", "importing", brief=True)
            if stack.has_canary and not stack.torch_failure:
                canary = tasks.start(try_canary, bench, stack)
            bench = replace(bench, facts=stack.with_imports(bench.facts))
            observed = Observations((), stack.torch_failure, stack.deepspeed_failure)
            bench.progress("torch", None)
        facts, others = _package_trials(bench, stack)
        others += _deepspeed_trials(bench, stack, canary)
        if stack and canary and bench.request.config and facts.deepspeed_import.value:
            facts = replace(facts, config=job.read_config(bench, stack, bench.request.config))
        if canary:
            observed = replace(observed, canary=canary.result())
            failure = observed.canary
            builds = absent(failure.last_words) if failure else known(True, "a test extension ran")
            facts = replace(facts, torch_extensions=builds)
    trials = [*(bundled.result() if bundled else ()), *others]
    trials += _missing_ops(bench, trials)
    return replace(facts, **resources.result()), replace(observed, trials=tuple(trials))
