"""Records what became of a DeepSpeed op in a worker."""

from __future__ import annotations

from dataclasses import replace

from opdoctor.children.worker import Reply
from opdoctor.files import search_path
from opdoctor.model.disk import Binary
from opdoctor.model.trial import NO_DEVICE, Need, Stage, Step, Trial
from opdoctor.trials.bench import Bench
from opdoctor.trials.canary import with_failed_command


def device_for(bench: Bench, trial: Trial) -> str | None:
    """Where to run the op's check. None when it needs a GPU and there is none."""
    if Need.DEVICE not in trial.needs:
        return "cpu"
    return f"cuda:{bench.devices[0]}" if bench.devices else None


def examined(bench: Bench, path: str, reply: Reply) -> Binary:
    # Imported here: pyelftools is slow to load, and most reports meet no binary.
    from opdoctor.binaries.inspect import Process, inspect_binary

    library_path = search_path(bench.supervisor.environment, "LD_LIBRARY_PATH")
    process = Process(library_path, reply.data.get("libraries", ()))
    failed = reply.failure is not None and reply.failure.step is Step.LOAD
    return inspect_binary(path, process, failed_to_load=failed)


def after(trial: Trial, reply: Reply, why_not_run: str = NO_DEVICE) -> Trial:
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
    note = reply.data.get("note") or why_not_run
    if trial.goal is Stage.LOADED and not (Need.DEVICE in trial.needs and note == NO_DEVICE):
        note = "loaded: no reference to run"
    return replace(trial, reached=Stage.LOADED, note=note)
