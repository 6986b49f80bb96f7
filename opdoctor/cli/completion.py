"""`opdoctor completion`, and the words that it offers."""

import click
from click.shell_completion import CompletionItem, get_completion_class

from opdoctor.knowledge.catalogue import built_in
from opdoctor.providers.registry import built_in_registry

_EXAMPLES = """\b
Examples:
  opdoctor completion bash >> ~/.bashrc
  opdoctor completion zsh >> ~/.zshrc
  opdoctor completion fish > ~/.config/fish/completions/opdoctor.fish
"""


def ops(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    names = dict.fromkeys(name for provider in built_in_registry() for name in provider.common_ops)
    return [name for name in names if name.startswith(typed)]


def providers(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    names = (provider.name for provider in built_in_registry() if provider.common_ops)
    return [name for name in names if name.startswith(typed)]


def cause_ids(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    return [name for name in built_in().causes if name.startswith(typed)]


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def causes_or_files(
    context: click.Context, parameter: click.Parameter, typed: str
) -> list[CompletionItem]:
    """Offers files, or cause ids once a dash is typed. A shell cannot offer both."""
    ids = cause_ids(context, parameter, typed) if "-" in typed else []
    return list(map(CompletionItem, ids)) or files(context, parameter, typed)


@click.command(epilog=_EXAMPLES)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script for tab completion."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "opdoctor", "_OPDOCTOR_COMPLETE").source())
