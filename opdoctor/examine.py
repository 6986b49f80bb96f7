"""The flow of one examination: probes, trials, rules, remedies."""

from __future__ import annotations

import os
from dataclasses import replace

from opdoctor import __version__
from opdoctor.children.environment import job_environment
from opdoctor.children.supervisor import Supervisor
from opdoctor.model.report import Report
from opdoctor.model.request import Request
from opdoctor.model.trial import Provider
from opdoctor.probes.python import choose_python
from opdoctor.probes.survey import survey, survey_by_linking, worker_python
from opdoctor.remedies.advice import remedies_for
from opdoctor.remedies.situation import Situation
from opdoctor.rules.verdict import judge
from opdoctor.trials.bench import Bench
from opdoctor.trials.everything import try_everything
from opdoctor.trials.progress import Progress, silent


def examine(request: Request, progress: Progress = silent) -> Report:
    """Raises InputError for a request that cannot be met. A broken machine raises nothing."""
    choice = choose_python(request.python, os.environ)
    with Supervisor(job_environment(os.environ, choice.executable)) as supervisor:
        progress("machine", "probing")
        facts = survey(supervisor, choice, request)
        progress("machine", None)

        bench = Bench(supervisor, facts, request, worker_python(facts), progress)
        linking = survey_by_linking(supervisor, facts, request) if bench.excuse() is None else dict
        facts, observed = try_everything(bench)
        facts = replace(facts, **linking())

    rows, findings = judge(facts, request, observed)
    advised = tuple(
        replace(finding, remedies=remedies_for(Situation(facts, request, finding)))
        for finding in findings
    )
    ops = tuple(row for row in rows if row.provider is not Provider.PACKAGE)
    packages = tuple(row for row in rows if row.provider is Provider.PACKAGE)
    return Report(__version__, request.depth, facts, ops, advised, packages)
