"""Runs all the trials of one examination, side by side where they do not depend on each other."""

from __future__ import annotations

import contextlib
from concurrent.futures import Future
from dataclasses import replace

from opdoctor.children import tasks
from opdoctor.errors import InputError
from opdoctor.model.facts import Facts, absent, known
from opdoctor.model.request import Depth
from opdoctor.model.trial import Failure, Observations, Provider, Trial
from opdoctor.trials.bench import Bench
from opdoctor.trials.bundled import ops as bundled_ops
from opdoctor.trials.bundled.trials import BundledTrials
from opdoctor.trials.canary import try_canary
from opdoctor.trials.deepspeed import rows
from opdoctor.trials.deepspeed.trials import DeepSpeedTrials, listed_ops
from opdoctor.trials.names import check_op_names
from opdoctor.trials.stack import Stack, imports_deepspeed


def _wants_deepspeed(bench: Bench) -> bool:
    return (
        bench.facts.deepspeed.value is not None and bench.request.provider is not Provider.BUNDLED
    )


def _bundled_names(bench: Bench) -> tuple[str, ...]:
    return () if bench.request.provider is Provider.DEEPSPEED else bundled_ops.NAMES


def _check_request(bench: Bench) -> None:
    """As far as possible before any work. DeepSpeed's names are known only after its import."""
    python = bench.facts.python.value
    if bench.request.provider is Provider.DEEPSPEED and python and not _wants_deepspeed(bench):
        raise InputError(f"--provider deepspeed: it is not installed for {python.executable}")
    if not _wants_deepspeed(bench):
        check_op_names(bench.request.ops, bundled_ops.NAMES)


def _open_stack(bench: Bench) -> Stack | None:
    if not bench.can_import or not (bench.facts.torch.value or bench.request.packages):
        return None
    if bench.request.depth is Depth.BUILD and not imports_deepspeed(bench):
        return None  # the bundled ops need no torch
    try:
        return Stack(bench, with_deepspeed=imports_deepspeed(bench))
    except OSError:  # no scratch folder, which the bundled trials report
        return None


def _check_against_registry(bench: Bench, names: list[str]) -> None:
    accelerator = rows.accelerator_of(bench.facts)
    for name in bench.request.ops:
        if name not in names and name in rows.names_in_files(bench.facts):
            hint = " For a CUDA op, pass --accelerator cuda." if accelerator != "cuda" else ""
            raise InputError(f"DeepSpeed has no {name} on its {accelerator} accelerator.{hint}")
    check_op_names(bench.request.ops, names)


def _deepspeed_trials(
    bench: Bench, stack: Stack | None, canary: Future[Failure | None] | None
) -> list[Trial]:
    if not _wants_deepspeed(bench):
        return []
    wanted = bench.request.ops
    listed = listed_ops(stack) if stack and imports_deepspeed(bench) else None
    if listed is None:
        names = rows.recorded_names(bench.facts)
        if any(op not in names for op in wanted):
            names += rows.names_in_files(bench.facts)
        check_op_names(wanted, [*_bundled_names(bench), *names])
    else:
        _check_against_registry(bench, [*_bundled_names(bench), *listed])
        names = listed
    names = [name for name in dict.fromkeys(names) if not wanted or name in wanted]
    if listed is None or stack is None or canary is None:
        return [rows.untried(bench.facts, name, bench.excuse() or "not tried") for name in names]
    return DeepSpeedTrials(bench, stack, canary.result).run(names)


def _package_trials(bench: Bench, stack: Stack | None) -> list[Trial]:
    python = bench.facts.python.value
    if not (bench.request.packages and python):
        return []
    # Imported here: they bring pyelftools and importlib.metadata, which --quick cannot afford.
    from opdoctor.probes.package_files import find_package
    from opdoctor.trials.packages import try_package

    packages = [find_package(name, python) for name in dict.fromkeys(bench.request.packages)]
    with contextlib.ExitStack() as exits:
        if bench.excuse() or (stack and stack.torch_failure):
            stack = None
        elif stack and not stack.told("ready"):  # DeepSpeed took the worker down
            stack = exits.enter_context(Stack(bench, with_deepspeed=False))
        return [trial for package in packages for trial in try_package(bench, stack, package)]


def try_everything(bench: Bench) -> tuple[Facts, Observations]:
    """Returns the facts as well, because the imports add to them."""
    _check_request(bench)
    stack = _open_stack(bench)
    bundled = tasks.start(BundledTrials(bench).run) if _bundled_names(bench) else None
    observed, canary = Observations(), None
    with stack or contextlib.nullcontext():
        if stack:
            bench.progress("torch", "importing")
            if stack.has_canary and not stack.torch_failure:
                canary = tasks.start(try_canary, bench, stack)
            bench = replace(bench, facts=stack.with_imports(bench.facts))
            observed = Observations((), stack.torch_failure, stack.deepspeed_failure)
            bench.progress("torch", None)
        others = [*_package_trials(bench, stack), *_deepspeed_trials(bench, stack, canary)]
        facts = bench.facts
        if canary:
            observed = replace(observed, canary=canary.result())
            failure = observed.canary
            builds = absent(failure.last_words) if failure else known(True, "a test extension ran")
            facts = replace(facts, torch_extensions=builds)
    return facts, replace(observed, trials=(*(bundled.result() if bundled else ()), *others))
