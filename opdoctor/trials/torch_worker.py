"""Imports the examined torch once, in a worker that others are forked from."""

import os
from dataclasses import replace

from opdoctor.children.forks import ForkServer
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Facts, absent, known
from opdoctor.model.observations import Observations
from opdoctor.model.trial import Requirement
from opdoctor.rules.observed import of_import
from opdoctor.trials.context import Context


def start_torch(context: Context) -> ForkServer | None:
    if not (context.python and context.can_import and context.facts.torch.value):
        return None
    try:
        variables = context.variables_in(context.supervisor.folder("torch"))
    except OSError:  # no scratch folder, which any trial that compiles reports
        return None
    task, seconds = "workers.import_torch.serve", context.deadline().seconds
    return ForkServer(context.supervisor, context.python, task, {}, variables, seconds)


def observe_torch(context: Context) -> Observations:
    """Waits for the import, and gives what it showed."""
    facts, worker = context.facts, context.torch
    if worker is None or facts.torch.value is None:
        return Observations()
    context.progress("torch", "importing", brief=True)
    failure = context.torch_failure
    context.progress("torch", None)
    if failure:
        diagnosis = of_import("torch", "torch", failure, facts, "torch-import-failed")
        diagnosis = replace(diagnosis, requires=(Requirement.TORCH,))
        return Observations((), (diagnosis,), Facts(torch_import=absent(failure.last_words)))
    described = worker.reply("torch")
    archs = tuple(arch for arch in map(Arch.from_nvcc_name, described["archs"]) if arch)
    torch = replace(facts.torch.value, **{**described, "archs": archs})
    news = Facts(torch=known(torch, "imported"), torch_import=known(True, "imported"))
    if shadows := facts.shadowed_libraries.value:
        mapped = worker.reply("libraries")
        in_effect = tuple(s for s in shadows if os.path.realpath(s.meant) not in mapped)
        news = replace(news, shadowed_libraries=known(in_effect, "LD_LIBRARY_PATH"))
    return Observations(facts=news)
