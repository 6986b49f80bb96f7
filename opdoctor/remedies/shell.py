"""Writes values into shell commands so that they stay text."""

import shlex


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


def export(name: str, value: str) -> str:
    return f"export {name}={quote(value)}"


# An empty entry in a search path means the current folder, so the colon has to be conditional.
def prepend(name: str, value: str) -> str:
    return f'{export(name, value)}"${{{name}:+:${name}}}"'


def append(name: str, value: str) -> str:
    return f'export {name}="${{{name}:+${name}:}}"{quote(value)}'
