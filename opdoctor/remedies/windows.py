"""Makes a remedy fit Windows, whose shells run none of bash's syntax and few of its programs."""

import re
import shlex
from dataclasses import replace

from opdoctor.model.report import Remedy
from opdoctor.model.text import listed
from opdoctor.model.variables import Action, Change

_PROGRAMS = re.compile(r"python3?|.*python\.exe|uv|opdoctor|wsl|docker|nvidia-smi|torchrun")
# What cmd and PowerShell both leave alone, and what they both leave alone within double quotes.
_BARE, _QUOTABLE = re.compile(r"[\w.:/\\=+-]+"), re.compile(r"[\w.:/\\=+<>\[\],; -]+")
_ASSIGNMENT = re.compile("([A-Z_0-9]+)=(.*)")


def _in_words(change: Change) -> str:
    if change.action is Action.UNSET:
        return f"unset {change.name}"
    # A value with a slash is a guess at a Linux folder.
    return f"set {change.name}" + ("" if "/" in change.value else f" to {change.value}")


def _translated(line: str) -> tuple[list[Change], str] | None:
    """Splits a line into the variables that it sets first, and the rest of it for Windows.

    The rest is empty if it cannot be quoted there. None means that Windows lacks the program.
    """
    arguments, changes = shlex.split(line), []
    while arguments and (assignment := _ASSIGNMENT.fullmatch(arguments[0])):
        changes.append(Change(Action.SET, assignment[1], assignment[2]))
        del arguments[0]
    if not (arguments and _PROGRAMS.fullmatch(arguments[0])):
        return None
    if not all(map(_QUOTABLE.fullmatch, arguments)):
        return changes, ""
    return changes, " ".join(a if _BARE.fullmatch(a) else f'"{a}"' for a in arguments)


def for_windows(remedy: Remedy) -> Remedy | None:
    """Puts a remedy's variables into words. None if it needs a program that Windows lacks."""
    changes, commands = list(remedy.variables), []
    for line in remedy.commands[: len(remedy.commands) - len(remedy.variables)]:
        try:
            translated = _translated(line)
        except ValueError:  # quoting that only bash reads
            translated = None
        if translated is None:
            return None
        changes += translated[0]
        commands.append(translated[1])
    how = f". In that terminal, {listed(map(_in_words, changes))}" if changes else ""
    return replace(
        remedy,
        summary=remedy.summary + how,
        commands=tuple(commands) if all(commands) else (),
        harmless=False,
    )
