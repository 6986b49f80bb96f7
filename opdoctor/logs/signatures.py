"""Matches the catalogue's signatures against the output of a trial."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from opdoctor.knowledge.signatures import signatures
from opdoctor.logs.text import clean_lines


@dataclass(frozen=True)
class Sighting:
    cause: str
    line: str
    details: Mapping[str, str]  # the signature's named groups


@cache
def _signatures() -> list[tuple[str, re.Pattern[str]]]:
    return [(s.cause, re.compile(s.line)) for s in signatures() if s.only != "logs"]


def _without_quoted_source(lines: list[str]) -> list[str]:
    """A traceback or compiler quotes source code, whose strings are not evidence."""
    kept, quote_indent = [], None
    for line in lines:
        indent = len(line) - len(line.lstrip())
        if re.match(r'\s*File ".*", line \d+', line):
            quote_indent = indent
        elif (quote_indent is None or indent <= quote_indent) and not re.match(r"\s+\d+ \| ", line):
            quote_indent = None
            kept.append(line)
    return kept


def sightings(output: str) -> list[Sighting]:
    """The first line that shows each cause, likeliest root cause first."""
    lines = list(dict.fromkeys(_without_quoted_source(clean_lines(output))))
    found: dict[str, Sighting] = {}
    for cause, signature in _signatures():
        match = None if cause in found else next(filter(None, map(signature.search, lines)), None)
        if match:
            details = {name: value for name, value in match.groupdict().items() if value}
            found[cause] = Sighting(cause, match.string.strip(), details)
    return list(found.values())
