"""The flow of one examination: probes, trials, rules, remedies."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace

from opdoctor import __version__
from opdoctor.children import tasks
from opdoctor.children.environment import job_environment
from opdoctor.children.supervisor import Supervisor
from opdoctor.errors import InputError
from opdoctor.model.report import Report
from opdoctor.model.request import Request
from opdoctor.probes.python import choose_python
from opdoctor.probes.survey import survey, survey_by_linking, worker_python
from opdoctor.remedies.advice import remedies_for
from opdoctor.remedies.situation import Situation
from opdoctor.rules.verdict import judge
from opdoctor.trials import bundled_ops
from opdoctor.trials.bench import Bench
from opdoctor.trials.bundled import BundledTrials
from opdoctor.trials.progress import Progress, silent
from opdoctor.trials.torch_import import try_torch_import


def _check_op_names(wanted: Sequence[str], names: Sequence[str]) -> None:
    for name in wanted:
        if name not in names:
            near = [other for other in names if name.lower() in other and name]
            near = near or difflib.get_close_matches(name.lower(), names, cutoff=0.6)
            hint = f"Did you mean {' or '.join(near)}?" if near else f"Ops: {', '.join(names)}."
            raise InputError(f"unknown op {name!r}. {hint}")


def examine(request: Request, progress: Progress = silent) -> Report:
    """Raises InputError for a request that cannot be met. A broken machine raises nothing."""
    _check_op_names(request.ops, bundled_ops.NAMES)
    choice = choose_python(request.python, os.environ)
    with Supervisor(job_environment(os.environ, choice.executable)) as supervisor:
        progress("machine", "probing")
        facts = survey(supervisor, choice, request)
        progress("machine", None)

        bench = Bench(supervisor, facts, request, worker_python(facts), progress)
        importing = tasks.start(try_torch_import, bench)
        trying = tasks.start(BundledTrials(bench).run)
        if bench.excuse() is None:
            facts = survey_by_linking(supervisor, facts, request)
        imported, trials = importing.result(), trying.result()

    facts = replace(facts, torch=imported.torch, torch_import=imported.imports)
    ops, findings = judge(facts, request, trials, imported.failure)
    advised = tuple(
        replace(finding, remedies=remedies_for(Situation(facts, request, finding)))
        for finding in findings
    )
    return Report(__version__, request.depth, facts, ops, advised)
