"""Builds and loads one small extension, to find out whether any torch extension can be."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from opdoctor.children.tasks import Deadline
from opdoctor.model.trial import Failure, Step
from opdoctor.trials.context import Context
from opdoctor.trials.torch_worker import SECONDS_PER_STEP, Stack, failure_from


def with_failed_command(failure: Failure) -> Failure:
    """Puts the command that ninja says failed in place of the one that ran ninja."""
    _, failed, rest = failure.output.partition("FAILED: ")
    command = rest.split("\n")[1:2] if failed else []
    return replace(failure, command=tuple(command[0].split())) if command else failure


def try_canary(context: Context, stack: Stack) -> Failure | None:
    told = stack.told("canary")
    if told is None:
        return stack.failure
    if failure := failure_from(told, Step.PREFLIGHT):
        return failure
    context.progress("a test extension", "compiling", brief=True)
    try:
        folder = Path(told["folder"])
        deadline = Deadline(context.request.time_for(SECONDS_PER_STEP))
        outcome = context.supervisor.run(
            ("ninja",), deadline, cwd=folder, variables=stack.variables
        )
        if not outcome.ok:
            return with_failed_command(outcome.failure(Step.COMPILE))
        if not stack.told("ready"):  # DeepSpeed's import took the worker down
            with Stack(context, with_deepspeed=False) as spare:
                return spare.ask(
                    "workers.loading.canary", path=str(folder / "opdoctor_canary.so")
                ).failure
        return stack.ask("workers.loading.canary", path=str(folder / "opdoctor_canary.so")).failure
    finally:
        context.progress("a test extension", None)
