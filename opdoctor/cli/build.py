"""`opdoctor build`."""

from typing import Any

import click

from opdoctor.cli import completion
from opdoctor.cli.options import job_options, output_options, request_options
from opdoctor.cli.output import Output, progress_for
from opdoctor.flows.examine import examine
from opdoctor.model.request import Command, Request
from opdoctor.render.formats import REPORT_FORMATS

_EXAMPLES = """\b
Examples:
  opdoctor build cpu_adam
  opdoctor build cpu_adam --accelerator cuda --arch "8.0;9.0"
  opdoctor build --config ds_config.json
  opdoctor build --all
"""


@click.command(epilog=_EXAMPLES)
@click.argument("ops", nargs=-1, metavar="[OP]...", shell_complete=completion.ops)
@click.option("--all", "builds_all", is_flag=True, help="Every op for this accelerator.")
@job_options
@request_options
@output_options(REPORT_FORMATS)
def build(
    builds_all: bool, format_name: str, redact: bool | None, output: str | None, **fields: Any
) -> int:
    """Build ops, verify them, and keep them for the job.

    No GPU is needed: a CUDA op is then built and loaded, but not run. Exits with 1 if an op failed.
    """
    if builds_all == bool(fields["ops"] or fields["config"]):
        raise click.UsageError(
            "name the ops to build, such as cpu_adam, or --config, or else --all"
        )
    destination = Output(format_name, redact, output)
    request = Request(Command.BUILD, **fields)
    with progress_for(request) as progress:
        result = examine(request, progress)
    destination.write(result)
    return 0 if all(op.ready for op in result.ops if op.needed) else 1
