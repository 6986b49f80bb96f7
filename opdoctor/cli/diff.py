"""`opdoctor diff`."""

from functools import partial

import click

from opdoctor.cli import completion
from opdoctor.cli.options import output_options
from opdoctor.cli.output import Output
from opdoctor.render.formats import REPORT_FORMATS

_EXAMPLES = """\b
Examples:
  opdoctor diff working.json failing.json
  opdoctor diff ds_report_old.txt failing.json --all
  opdoctor report --format json | opdoctor diff working.json -
"""


@click.command(epilog=_EXAMPLES)
@click.argument("working", shell_complete=completion.files)
@click.argument("failing", shell_complete=completion.files)
@click.option("--all", "with_noise", is_flag=True, help="Also show noise, such as install paths.")
@output_options(REPORT_FORMATS)
def diff(
    working: str,
    failing: str,
    with_noise: bool,
    format_name: str,
    redact: bool | None,
    output: str | None,
) -> None:
    """Say why one machine works and another does not.

    Each file is a saved JSON report, or the output of ds_report or collect_env. Exits with 0 once
    the answer is printed.
    """
    # Imported here, so that `report --quick` does not pay for them.
    from opdoctor.flows.diff import diff as compare_files
    from opdoctor.render.comparison import render_comparison

    if working == failing == "-":
        raise click.UsageError("only one of the two can come from stdin")
    destination = Output(format_name, redact, output, inputs=(working, failing))
    comparison = compare_files(working, failing, with_noise=with_noise)
    destination.write_from(partial(render_comparison, comparison, format_name, redact))
