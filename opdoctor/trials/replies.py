"""Records what became of a DeepSpeed op in a worker."""

from __future__ import annotations

from dataclasses import replace

from opdoctor.children.worker import Reply
from opdoctor.files import search_path
from opdoctor.model.disk import Binary
from opdoctor.model.trial import NO_DEVICE, Requirement, Stage, Step, Trial
from opdoctor.providers.deepspeed.listing import accelerator_of
from opdoctor.torch_jit.canary import with_failed_command
from opdoctor.trials.context import Context

_NO_REFERENCE = "loaded: no reference to run"


def device_for(context: Context, trial: Trial) -> str | None:
    """For the op's check. A host op runs regardless, and uses a GPU only for a copy-back."""
    if context.devices and accelerator_of(context.facts) == "cuda":
        return f"cuda:{context.devices[0]}"
    return None if Requirement.DEVICE in trial.needs else "cpu"


def examined(context: Context, path: str, reply: Reply) -> Binary:
    # Imported here: pyelftools is slow to load, and most reports meet no binary.
    from opdoctor.binaries.inspect import Process, inspect_binary

    library_path = search_path(context.supervisor.environment, "LD_LIBRARY_PATH")
    process = Process(library_path, reply.data.get("libraries", ()))
    failed = reply.failure is not None and reply.failure.step is Step.LOAD
    return inspect_binary(path, process, failed_to_load=failed)


def after(trial: Trial, reply: Reply) -> Trial:
    if failure := reply.failure:
        reached = trial.reached
        if failure.step is Step.LOAD:
            reached = Stage.BUILT
        elif failure.step in (Step.RUN, Step.COMPARE, Step.EXIT):
            reached = Stage.LOADED
        return replace(trial, reached=reached, failure=with_failed_command(failure))
    if "not_loaded" in reply.data:
        return replace(trial, note=reply.data["not_loaded"])
    if Step.COMPARE in reply.steps:
        return replace(trial, reached=Stage.RAN, note=reply.data["note"])
    note = reply.data.get("note") or (NO_DEVICE if reply.data["has_check"] else _NO_REFERENCE)
    return replace(trial, reached=Stage.LOADED, note=note)
