"""`opdoctor schema`."""

import click

from opdoctor.resources import SCHEMA

_EXAMPLES = """\b
Examples:
  opdoctor schema > opdoctor.schema.json
"""


@click.command(epilog=_EXAMPLES)
def schema() -> None:
    """Print the JSON Schema of --format json."""
    click.echo(SCHEMA.read_text(encoding="utf-8"), nl=False)
