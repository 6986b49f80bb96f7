"""Writes values into shell commands so that they stay text."""

import os
import shlex
from collections.abc import Sequence

from opdoctor.model.report import Link
from opdoctor.model.variables import Action, Change


class Words(str):
    """Shell text that is already quoted, such as a program with its arguments."""


def quote(value: str) -> str:
    if isinstance(value, Words):
        return value
    if value.isprintable():
        return shlex.quote(value)
    # Raw control characters would act on the terminal, and could not be copied from it.
    raw = value.encode(errors="surrogateescape")
    plain = (0x20 <= byte < 0x7F and byte not in b"'\\" for byte in raw)
    escaped = (
        chr(b) if is_plain else f"\\x{b:02x}" for b, is_plain in zip(raw, plain, strict=True)
    )
    return f"$'{''.join(escaped)}'"


def words(*arguments: str) -> Words:
    return Words(" ".join(map(quote, arguments)))


def line_for(change: Change) -> str:
    name, value = change.name, quote(change.value)
    # An empty entry in a search path means the current folder, so the colon is conditional.
    return {
        Action.UNSET: f"unset {name}",
        Action.SET: f"export {name}={value}",
        Action.PREPEND: f'export {name}={value}"${{{name}:+:${name}}}"',
        Action.APPEND: f'export {name}="${{{name}:+${name}:}}"{value}',
    }[change.action]


def make_links(links: Sequence[Link]) -> list[str]:
    folder = [words("mkdir", "-p", os.path.dirname(link.path)) for link in links[:1]]
    return [*folder, *(words("ln", "-sf", link.target, link.path) for link in links)]
