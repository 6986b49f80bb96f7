"""The flow of `fix --suggest`: check, try what is harmless, and plan the rest."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from opdoctor.children.supervisor import Supervisor
from opdoctor.flows.examine import examine
from opdoctor.model.report import Report
from opdoctor.model.request import Request
from opdoctor.model.variables import Action, Change
from opdoctor.providers.plug_ins import registry_for
from opdoctor.remedies.plan import with_plan
from opdoctor.remedies.search import Search
from opdoctor.rules.verdict import with_verdict
from opdoctor.trials.progress import Progress, silent


def suggest(request: Request, progress: Progress = silent) -> Report:
    """Checks the machine and plans its fixes. Raises InputError for a bad request."""

    def look(request: Request, remedy: str, compile_if: Callable[[Report], bool]) -> Report:
        progress("trying", remedy or None)
        try:
            return examine(request, progress, compile_if=compile_if)
        finally:
            progress("trying", None)

    with contextlib.ExitStack() as exits:

        def scratch() -> str:
            return str(exits.enter_context(Supervisor(os.environ)).folder("links"))

        search = Search(look, scratch)
        start = search.start(request)
        registry = registry_for(request.provider_files, start.report.facts.python.value)
        wanted = registry.job_variables(start.report.facts, request)
        implied = tuple(Change(Action.SET, name, value) for name, value in wanted.items())
        request = replace(request, variables=implied)
        # Trials had these already. A wrong value that they replace may have raised a finding.
        overrides = any(os.environ.get(name, value) != value for name, value in wanted.items())
        start = search.start(request) if overrides else replace(start, request=request)
        return with_verdict(with_plan(start, search.finish(start), implied, registry.adviser))
