"""Finds the text that a regular expression cannot match without.

Python's own engine is far too slow to try hundreds of patterns on a gigabyte, and RE2 has no wheels
for the old systems that clusters run. A search for plain text is quick enough.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256))
_EDGE = "\0"  # stands for ^, $ or \b beside a literal
_END: tuple[Any, Any] = ("END", None)
_LONG_ENOUGH = 12


def words_in(text: bytes) -> set[bytes]:
    return set(text.translate(_ONLY_LETTERS).split())


@dataclass(frozen=True)
class Literal:
    text: bytes
    words: frozenset[bytes]  # which any text that has it has too, whole
    stem: bytes  # its longest run of letters, which is part of some word there

    @classmethod
    def of(cls, run: str) -> Literal:
        words = re.findall(r"(?<=[^A-Za-z])[A-Za-z]+(?=[^A-Za-z])", run)
        stem = max(re.findall("[A-Za-z]+", run), key=len, default="")
        return cls(run.strip(_EDGE).encode(), frozenset(map(str.encode, words)), stem.encode())


def _worth(alternatives: list[str]) -> tuple[int, int]:
    shortest = min((len(text.strip(_EDGE)) for text in alternatives), default=0)
    return min(shortest, _LONG_ENOUGH), shortest - _LONG_ENOUGH * len(alternatives)


def _required(sequence: Iterable[tuple[Any, Any]]) -> list[str]:
    """Alternatives, one of which is in every match. Empty if there are none to be had."""
    choices: list[list[str]] = []
    run = ""
    for operation, argument in (*sequence, _END):
        name = str(operation)
        if name == "LITERAL":
            run += chr(argument)
            continue
        is_edge = name == "AT" and str(argument) != "AT_NON_BOUNDARY"
        choices.append([run + _EDGE * is_edge])
        run = _EDGE * is_edge
        if name == "SUBPATTERN" and not argument[1]:  # with no flag, such as (?i:...)
            choices.append(_required(argument[3]))
        elif name == "BRANCH":
            branches = [_required(branch) for branch in argument[1]]
            choices.append([t for branch in branches for t in branch] if all(branches) else [])
        elif name in ("MAX_REPEAT", "MIN_REPEAT") and argument[0]:
            choices.append(_required(argument[2]))
    best = max(choices, key=_worth)
    return best if _worth(best)[0] else []


def literals_of(pattern: str) -> list[Literal]:
    texts = _required(_PARSER.parse(pattern))
    if not texts:
        raise ValueError(f"no plain text is required by {pattern}")
    return [Literal.of(text) for text in dict.fromkeys(texts)]
