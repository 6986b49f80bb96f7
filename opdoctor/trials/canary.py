"""Builds and loads one small extension, to find out whether any torch extension can be."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from opdoctor.children.tasks import Deadline
from opdoctor.model.trial import Failure, Step
from opdoctor.trials.bench import Bench
from opdoctor.trials.stack import SECONDS_PER_STEP, Stack, failure_from


def with_failed_command(failure: Failure) -> Failure:
    """Puts the command that ninja says failed in place of the one that ran ninja."""
    _, failed, rest = failure.output.partition("FAILED: ")
    command = rest.split("\n")[1:2] if failed else []
    return replace(failure, command=tuple(command[0].split())) if command else failure


def try_canary(bench: Bench, stack: Stack) -> Failure | None:
    told = stack.told("canary")
    if told is None:
        return stack.failure
    if failure := failure_from(told, Step.PREFLIGHT):
        return failure
    bench.progress("a test extension", "compiling", brief=True)
    try:
        folder = Path(told["folder"])
        deadline = Deadline(bench.request.time_for(SECONDS_PER_STEP))
        outcome = bench.supervisor.run(("ninja",), deadline, cwd=folder, variables=stack.variables)
        if not outcome.ok:
            return with_failed_command(outcome.failure(Step.COMPILE))
        if not stack.told("ready"):  # DeepSpeed's import took the worker down
            with Stack(bench, with_deepspeed=False) as spare:
                return spare.ask("loading.canary", path=str(folder / "opdoctor_canary.so")).failure
        return stack.ask("loading.canary", path=str(folder / "opdoctor_canary.so")).failure
    finally:
        bench.progress("a test extension", None)
