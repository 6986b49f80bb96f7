"""Errors that reach the user as one line."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad usage or unreadable input. The command exits with status 2."""


def check_names(
    wanted: Iterable[str], names: Iterable[str], noun: str, otherwise: str = "", place: str = ""
) -> None:
    """Raises InputError for the first that is not among `names`, with the likeliest ones."""
    for name in wanted:
        if name not in (names := list(dict.fromkeys(names))):
            near = [other for other in names if name and name.lower() in other][:3]
            near = near or difflib.get_close_matches(name.lower(), names, cutoff=0.6)
            listing = otherwise or f"{noun.capitalize()}s: {', '.join(names)}."
            hint = f"Did you mean {' or '.join(near)}?" if near else listing
            raise InputError(f"{place and f'{place}: '}unknown {noun} {name!r}. {hint}")
