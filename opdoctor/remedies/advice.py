"""Turns a cause's remedy templates into commands for this machine."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import ModuleType

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import RemedyTemplate, causes, shared_remedies
from opdoctor.model.report import Kind, Remedy
from opdoctor.model.variables import Action, Change
from opdoctor.remedies import (
    commands,
    cuda_files,
    cuda_releases,
    folders,
    from_logs,
    job_values,
    on_hand,
    rebuilding,
    shell,
)
from opdoctor.remedies.conditions import CONDITIONS, POSSIBLE_IN_A_LOG
from opdoctor.remedies.situation import Situation, Value


def _by_name(*modules: ModuleType) -> dict[str, Value]:
    return {value.__name__: value for module in modules for value in module.VALUES}


_FROM_FACTS = _by_name(commands, cuda_releases, job_values, rebuilding)
# The others look at this machine's files, which have nothing to do with a pasted log.
VALUES = {**_FROM_FACTS, **_by_name(cuda_files, folders, on_hand)}
LOG_VALUES = {**_FROM_FACTS, **_by_name(from_logs)}
_BUILDING = ("{opdoctor_build}", "{from_source}")
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")


class _NotHere(Exception):
    """The remedy needs something that this machine does not have."""


def _value(name: str, here: Situation) -> str | None:
    function = (LOG_VALUES if here.is_log else VALUES).get(name)
    return function(here) if function else None


def _fill(template: str, here: Situation, quote: Callable[[str], str] = str) -> str:
    def value(placeholder: re.Match[str]) -> str:
        found = _value(placeholder[1], here)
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


def _changes(template: RemedyTemplate, here: Situation) -> tuple[Change, ...]:
    values = {
        Action.SET: template.set,
        Action.PREPEND: template.prepend,
        Action.APPEND: template.append,
    }
    return (
        *(Change(Action.UNSET, name) for name in template.unset),
        *(
            Change(action, name, _fill(value, here))
            for action, variables in values.items()
            for name, value in variables.items()
        ),
    )


def _filled(template: RemedyTemplate, here: Situation) -> Remedy:
    links = cuda_files.library_links(here) if template.link_libraries and not here.is_log else ()
    if template.link_libraries and not links:
        raise _NotHere
    installs = [_install_command(template.install, here)] if template.install else []
    quote = shell.quote_for_elsewhere if here.is_log else shell.quote
    lines = [_fill(command, here, quote) for command in (*installs, *template.commands)]
    changes = _changes(template, here)
    kind = Kind.INQUIRY if template.inquiry else Kind.WORKAROUND if template.cost else Kind.FIX
    verified = bool(template.verified_when and CONDITIONS[template.verified_when](here))
    return Remedy(
        _fill(template.summary, here),
        template.scope,
        (*lines, *shell.make_links(links), *(shell.line_for(change, quote) for change in changes)),
        verified=verified,
        outcome="The collective passed with it." if verified else None,
        kind=kind,
        cost=template.cost,
        variables=changes,
        links=links,
        harmless=bool(changes) and not lines,
        replaces=template.replaces,
        torch_cuda=_value(template.torch_cuda, here) if template.torch_cuda else None,
        builds=any(value in command for value in _BUILDING for command in template.commands),
    )


def _remedy(template: RemedyTemplate, here: Situation) -> Remedy | None:
    # A log seldom shows whether it comes from a container, so those remedies are offered too.
    assumed = POSSIBLE_IN_A_LOG if here.is_log else ()
    applies = all(name in assumed or CONDITIONS[name](here) for name in template.when)
    if not applies or any(CONDITIONS[name](here) for name in template.unless):
        return None
    try:
        return _filled(template, here)
    except _NotHere:
        return None


def remedies_for(here: Situation) -> tuple[Remedy, ...]:
    """Alternatives, in the catalogue's order of preference."""
    templates = (*causes()[here.finding.id].remedies, *shared_remedies("whatever-the-cause"))
    remedies = (_remedy(template, here) for template in templates)
    return tuple(dict.fromkeys(remedy for remedy in remedies if remedy))
