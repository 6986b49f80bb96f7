"""The flow of one examination: probes, trials, rules, remedies."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from opdoctor.children.environment import job_environment
from opdoctor.children.supervisor import Supervisor
from opdoctor.flows.survey import survey, survey_by_linking, worker_python
from opdoctor.model.facts import Facts
from opdoctor.model.report import Report
from opdoctor.model.request import Depth, Request
from opdoctor.model.trial import Observations, Provider
from opdoctor.model.variables import changed
from opdoctor.probes.python import choose_python
from opdoctor.providers.bundled.speed import measure_speed
from opdoctor.providers.deepspeed.job.describe import describe_job
from opdoctor.providers.deepspeed.job.ops import implied_ops
from opdoctor.remedies.advice import remedies_for
from opdoctor.remedies.situation import Situation
from opdoctor.rules.findings import judge
from opdoctor.torch_jit.full_trials import awaits_full_trial, with_full_trials
from opdoctor.trials.collective import try_on_this_machine
from opdoctor.trials.context import Context
from opdoctor.trials.everything import try_everything
from opdoctor.trials.progress import Progress, silent
from opdoctor.version import VERSION


def _settled(request: Request, facts: Facts) -> Request:
    """Fills in what had to wait for the facts."""
    request = replace(request, implied_ops=implied_ops(facts, request))
    if request.depth is Depth.CHECK and request.deepspeed_in(facts):  # as the job will
        return replace(request, provider=Provider.DEEPSPEED)
    return request


def _report(facts: Facts, request: Request, observed: Observations, *, final: bool) -> Report:
    rows, findings = judge(facts, request, observed, final=final)
    advised = tuple(
        replace(finding, remedies=remedies_for(Situation(facts, request, finding)))
        for finding in findings
    )
    ops = tuple(row for row in rows if row.provider is not Provider.PACKAGE)
    packages = tuple(row for row in rows if row.provider is Provider.PACKAGE)
    job = describe_job(facts, request, {op.name for op in ops})
    return Report(VERSION, request.depth, facts, ops, advised, packages, job, request.strict)


def examine(
    request: Request,
    progress: Progress = silent,
    *,
    compile_if: Callable[[Report], bool] = lambda so_far: so_far.passed,
) -> Report:
    """Raises InputError for a request that cannot be met. A broken machine raises nothing.

    A check compiles DeepSpeed's ops only if `compile_if` holds for all that is quicker to find.
    """
    choice = choose_python(request.python, os.environ)
    environment = changed(job_environment(os.environ, choice.executable), request.variables)
    with Supervisor(environment) as supervisor:
        progress("machine", "probing", brief=True)
        facts = survey(supervisor, choice, request)
        progress("machine", None)

        request = _settled(request, facts)
        context = Context(supervisor, facts, request, worker_python(facts), progress)
        linking = (
            survey_by_linking(supervisor, facts, request) if context.skip_reason() is None else dict
        )
        facts, observed = try_everything(context)
        facts = replace(facts, **linking())
        facts = replace(facts, collectives=try_on_this_machine(replace(context, facts=facts)))
        if request.depth is Depth.DEEP:
            facts = replace(facts, cpu_adam_speed=measure_speed(context, observed))

        if request.depth is Depth.CHECK and any(map(awaits_full_trial, observed.trials)):
            so_far = _report(facts, request, observed, final=False)
            if not compile_if(so_far):
                return so_far
            trials = with_full_trials(replace(context, facts=facts), observed.trials)
            observed = replace(observed, trials=trials)
    return _report(facts, request, observed, final=True)
