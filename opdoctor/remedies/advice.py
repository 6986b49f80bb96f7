"""Turns a cause's remedy templates into commands for this machine."""

from __future__ import annotations

import re
from collections.abc import Callable

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import RemedyTemplate, causes
from opdoctor.model.report import Remedy
from opdoctor.remedies import commands, on_hand, rebuilding, shell
from opdoctor.remedies.conditions import CONDITIONS
from opdoctor.remedies.situation import Situation

VALUES = {
    value.__name__: value for value in (*commands.VALUES, *on_hand.VALUES, *rebuilding.VALUES)
}
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")


class _NotHere(Exception):
    """The remedy needs something that this machine does not have."""


def _fill(template: str, here: Situation, quote: Callable[[str], str] = str) -> str:
    def value(placeholder: re.Match[str]) -> str:
        found = VALUES[placeholder[1]](here)
        if found is None:
            raise _NotHere
        return quote(found)

    return PLACEHOLDER.sub(value, template)


def _install_command(package: str, here: Situation) -> str:
    host = here.facts.host.value
    manager = host and host.package_manager
    command = manager and packages.install_command(manager, package)
    if not command:
        raise _NotHere
    return command


def _commands(template: RemedyTemplate, here: Situation) -> list[str]:
    installs = [_install_command(template.install, here)] if template.install else []
    lines = [_fill(command, here, shell.quote) for command in (*installs, *template.commands)]
    lines += [f"unset {name}" for name in template.unset]
    for write, variables in (
        (shell.export, template.set),
        (shell.prepend, template.prepend),
        (shell.append, template.append),
    ):
        lines += [write(name, _fill(value, here)) for name, value in variables.items()]
    return lines


def _remedy(template: RemedyTemplate, here: Situation) -> Remedy | None:
    applies = all(CONDITIONS[name](here) for name in template.when)
    if not applies or any(CONDITIONS[name](here) for name in template.unless):
        return None
    try:
        summary = _fill(template.summary, here)
        return Remedy(summary, template.scope, tuple(_commands(template, here)))
    except _NotHere:
        return None


def remedies_for(here: Situation) -> tuple[Remedy, ...]:
    """Alternatives, in the catalogue's order of preference."""
    remedies = (_remedy(template, here) for template in causes()[here.finding.id].remedies)
    return tuple(remedy for remedy in remedies if remedy)
