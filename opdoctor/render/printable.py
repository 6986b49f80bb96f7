"""Keeps text from paths, variables and logs from acting on a terminal."""


def printable(text: str) -> str:
    """Shows control characters, direction overrides and undecodable bytes as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))
