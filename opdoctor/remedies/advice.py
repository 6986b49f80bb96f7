"""Turns a cause's remedy templates into commands for this machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

from opdoctor.cuda import file_remedies, release_remedies
from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import RemedyTemplate, causes, shared_remedies
from opdoctor.model.report import Kind, Remedy
from opdoctor.model.variables import Action, Change
from opdoctor.remedies import (
    already_here,
    commands,
    folders,
    from_logs,
    invocations,
    job_values,
    reinstalling,
    shell,
    windows,
)
from opdoctor.remedies import op_values as rebuilding
from opdoctor.remedies.conditions import CONDITIONS, POSSIBLE_IN_A_LOG
from opdoctor.remedies.situation import NoSafeCommand, Situation, Value


def _by_name(*modules: ModuleType) -> dict[str, Value]:
    return {value.__name__: value for module in modules for value in module.VALUES}


_FROM_FACTS = _by_name(
    commands, release_remedies, invocations, job_values, rebuilding, reinstalling
)
# The others look at this machine's files, which have nothing to do with a pasted log.
VALUES = {**_FROM_FACTS, **_by_name(file_remedies, folders, already_here)}
LOG_VALUES = {**_FROM_FACTS, **_by_name(from_logs)}
_BUILDING = ("{opdoctor_build}", "{rebuild_deepspeed}", "{rebuild_package}")
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")


class _NotHere(Exception):
    """The remedy needs something that this machine does not have."""


def _value(name: str, here: Situation) -> str | None:
    function = (LOG_VALUES if here.is_log else VALUES).get(name)
    return function(here) if function else None


class _Filler:
    """Fills in the placeholders of one remedy, and collects the notes that their values carry."""

    def __init__(self, here: Situation) -> None:
        self._here = here
        self.notes: list[str] = []

    def __call__(self, template: str, quote: Callable[[str], str] = str) -> str:
        def value(placeholder: re.Match[str]) -> str:
            found = _value(placeholder[1], self._here)
            if found is None:
                raise _NotHere
            if isinstance(found, shell.Words) and found.note:
                self.notes.append(found.note)
            return quote(found)

        return PLACEHOLDER.sub(value, template)


def _install_command(package: str, here: Situation, notes: list[str]) -> str:
    host = here.facts.host.value
    manager = host and host.package_manager
    if host and here.is_log and not (manager or host.distribution) and host.system == "Linux":
        manager = "apt"
        notes.append("The log names no distribution, so this command is for Debian and Ubuntu")
    command = manager and packages.install_command(manager, package)
    if not command:
        raise _NotHere
    return command


def _changes(template: RemedyTemplate, fill: _Filler) -> tuple[Change, ...]:
    values = {
        Action.SET: template.set,
        Action.PREPEND: template.prepend,
        Action.APPEND: template.append,
    }
    return (
        *(Change(Action.UNSET, name) for name in template.unset),
        *(
            Change(action, name, fill(value))
            for action, variables in values.items()
            for name, value in variables.items()
        ),
    )


def _check_the_installer(lines: Sequence[str], here: Situation, notes: list[str]) -> None:
    """Raises NoSafeCommand if they run an installer that cannot be run as things are."""
    found = commands.installer(here)
    if found is None or not any(shell.words(*found.program) in line for line in lines):
        return
    if found.obstacle:
        raise NoSafeCommand(". ".join([*notes, found.obstacle, f"Then run `{'; '.join(lines)}`"]))
    if here.is_log and "/.venv/" in found.program[0]:
        notes.append("If uv made this environment it has no pip: use `uv pip` in its place")


def _with_commands(remedy: Remedy, template: RemedyTemplate, here: Situation) -> Remedy:
    links = file_remedies.library_links(here) if template.link_libraries and not here.is_log else ()
    if template.link_libraries and not links:
        raise _NotHere
    fill = _Filler(here)
    installs = [_install_command(template.install, here, fill.notes)] if template.install else []
    quote = shell.quote_for_elsewhere if here.is_log else shell.quote
    own_lines = [fill(command, quote) for command in (*installs, *template.commands)]
    changes = _changes(template, fill)
    lines = (*own_lines, *shell.make_links(links), *(shell.line_for(c, quote) for c in changes))
    _check_the_installer(lines, here, fill.notes)
    return replace(
        remedy,
        summary=". ".join([remedy.summary, *fill.notes]),
        commands=lines,
        variables=changes,
        links=links,
        harmless=bool(changes) and not own_lines,
    )


def _filled(template: RemedyTemplate, here: Situation) -> Remedy:
    kind = Kind.INQUIRY if template.inquiry else Kind.WORKAROUND if template.cost else Kind.FIX
    verified = bool(template.verified_when and CONDITIONS[template.verified_when](here))
    in_words = Remedy(
        _Filler(here)(template.summary),
        template.scope,
        verified=verified,
        outcome="The collective passed with it." if verified else None,
        kind=kind,
        cost=template.cost,
        replaces=template.replaces,
        torch_cuda=_value(template.torch_cuda, here) if template.torch_cuda else None,
        builds=any(value in command for value in _BUILDING for command in template.commands),
    )
    try:
        return _with_commands(in_words, template, here)
    except NoSafeCommand as instead:
        return replace(in_words, summary=f"{in_words.summary}. {instead}")


def _for_each_package(template: RemedyTemplate, here: Situation) -> Remedy:
    """One finding can concern several packages, each of which came from a place of its own."""
    details = here.finding.details
    names = details.get("ops", "").split() if details.get("provider") == "package" else []
    findings = [replace(here.finding, details={**details, "ops": name}) for name in names]
    first, *others = (
        _filled(template, replace(here, finding=f)) for f in findings or [here.finding]
    )
    if not others:
        return first
    sentences = (s for remedy in (first, *others) for s in remedy.summary.split(". "))
    added = (line for remedy in others for line in remedy.commands if line not in first.commands)
    summary = ". ".join(dict.fromkeys(sentences))
    return replace(first, summary=summary, commands=(*first.commands, *added))


def _remedy(template: RemedyTemplate, here: Situation) -> Remedy | None:
    on_windows = CONDITIONS["windows"](here)
    # A log seldom shows whether it comes from a container, so those remedies are offered too.
    assumed = POSSIBLE_IN_A_LOG if here.is_log and not on_windows else ()
    applies = all(name in assumed or CONDITIONS[name](here) for name in template.when)
    if not applies or any(CONDITIONS[name](here) for name in template.unless):
        return None
    try:
        remedy = _for_each_package(template, here)
    except _NotHere:
        return None
    return windows.for_windows(remedy) if on_windows else remedy


def remedies_for(here: Situation) -> tuple[Remedy, ...]:
    """Alternatives, in the catalogue's order of preference."""
    templates = (*causes()[here.finding.id].remedies, *shared_remedies("whatever-the-cause"))
    remedies = (_remedy(template, here) for template in templates)
    return tuple(dict.fromkeys(remedy for remedy in remedies if remedy))
