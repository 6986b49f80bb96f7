"""`opdoctor fix`."""

from typing import Any

import click

from opdoctor.cli.options import gate_options, job_options, output_options, request_options
from opdoctor.cli.output import Output, progress_for
from opdoctor.jobs.project_settings import with_project_settings
from opdoctor.model.request import Command, Request
from opdoctor.render.formats import PLAN_FORMATS

_EXAMPLES = """\b
Examples:
  opdoctor fix --suggest
  opdoctor fix --suggest --config ds_config.json
  opdoctor fix --suggest --op fused_adam --format shell -o fix.sh
"""


@click.command(epilog=_EXAMPLES)
@click.option("--suggest", "asked", is_flag=True, help="Print the plan. It is all that fix does.")
@gate_options
@job_options
@request_options
@output_options(PLAN_FORMATS)
def fix(
    asked: bool,
    strict: bool | None,
    format_name: str,
    redact: bool | None,
    output: str | None,
    **fields: Any,
) -> None:
    """Plan the fixes for a check, and try the harmless ones.

    It never changes this machine. Exits with 0 once the plan is printed.
    """
    from opdoctor.flows.suggest import suggest  # here, so that `report --quick` does not pay for it

    if not asked:
        raise click.UsageError("fix changes nothing by itself: run `opdoctor fix --suggest`")
    destination = Output(format_name, redact, output)
    request = with_project_settings(Request(Command.CHECK, **fields), strict)
    with progress_for(request) as progress:
        result = suggest(request, progress)
    destination.write(result)
