"""Finds the text that a regular expression cannot match without, and whether a block can have it.

Python's own engine is far too slow to try hundreds of patterns on a gigabyte. The libraries that
are fast enough lack wheels for some of the old and odd systems on which opdoctor has to install.
"""

from __future__ import annotations

import importlib
import re
import string
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_DIGITS = string.digits.encode()
_ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256))
_MOST_REMEMBERED = 16 << 20
_EDGE = "\0"  # stands for ^, $ or \b beside a literal
_LONG_ENOUGH, _MOST_SPELLINGS = 16, 24
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")

Item = tuple[Any, Any]


@dataclass(frozen=True, eq=False)
class Literal:
    text: bytes
    shape: bytes  # without digits
    words: frozenset[bytes]  # which any text that has it has too, whole
    stem: bytes  # its longest run of letters, which is part of some word there

    @classmethod
    def of(cls, spelling: str) -> Literal:
        shape = re.sub("[0-9]", "", spelling)
        words = re.findall(r"(?<=[^A-Za-z])[A-Za-z]+(?=[^A-Za-z])", shape)
        stem = max(re.findall("[A-Za-z]+", shape), key=len, default="")
        texts = (text.strip(_EDGE).encode() for text in (spelling, shape))
        return cls(next(texts), next(texts), frozenset(map(str.encode, words)), stem.encode())


class Sieve:
    """Tells which literals a log may have. With its digits gone, few of its lines are new."""

    def __init__(self, literals: Iterable[Literal]) -> None:
        self._unmet = list(literals)
        self._shapes: set[bytes] = set()
        self._remembered = 0

    def newly_met(self, block: bytes) -> list[Literal]:
        shapes = set(block.translate(None, _DIGITS).split(b"\n")) - self._shapes
        text = b"\n".join(shapes)
        if self._remembered < _MOST_REMEMBERED:
            self._shapes |= shapes
            self._remembered += len(text) + 64 * len(shapes)
        words = set(text.translate(_ONLY_LETTERS).split())
        vocabulary, lacking = b" ".join(words), {byte for byte in range(128) if byte not in text}

        def is_there(literal: Literal) -> bool:  # the cheapest test first
            if not (literal.words <= words and lacking.isdisjoint(literal.shape)):
                return False
            return bool(literal.words or literal.stem in vocabulary) and literal.shape in text

        met = list(filter(is_there, self._unmet)) if shapes else []
        self._unmet = (
            [literal for literal in self._unmet if literal not in met] if met else self._unmet
        )
        return met


def _spellings(item: Item) -> list[str] | None:
    """Every text that this can match, if those are few."""
    name, argument = str(item[0]), item[1]
    if name == "LITERAL":
        return [chr(argument)]
    if name == "IN" and all(str(kind) == "LITERAL" for kind, _ in argument):
        return [chr(code) for _, code in argument]
    if name == "SUBPATTERN" and not argument[1]:  # with no flag, such as (?i:...)
        options = [argument[3]]
    elif name == "BRANCH":
        options = argument[1]
    elif name in _REPEATS and argument[:2] == (0, 1):
        options = [[], argument[2]]
    else:
        return None
    found: list[str] = []
    for option in options:
        texts = [""]
        for part in map(_spellings, option):
            if part is None or len(texts) * len(part) > _MOST_SPELLINGS:
                return None
            texts = [text + more for text in texts for more in part]
        found += texts
    return found


def _worth(alternatives: list[str]) -> tuple[int, int]:
    shortest = min((len(text.strip(_EDGE)) for text in alternatives), default=0)
    return min(shortest, _LONG_ENOUGH), shortest - _LONG_ENOUGH * len(alternatives)


def _inside(item: Item) -> list[str]:
    name, argument = str(item[0]), item[1]
    if name == "SUBPATTERN" and not argument[1]:
        return _required(argument[3])
    if name == "BRANCH":
        branches = [_required(branch) for branch in argument[1]]
        return [text for branch in branches for text in branch] if all(branches) else []
    return _required(argument[2]) if name in _REPEATS and argument[0] else []


def _required(sequence: Iterable[Item]) -> list[str]:
    """Alternatives, one of which is in every match. Empty if there are none to be had."""
    choices: list[list[str]] = []
    run = [""]
    for item in sequence:
        part = _spellings(item)
        if part and len(run) * len(part) <= _MOST_SPELLINGS:
            choices += [run] if len(part) > 1 else []
            run = [text + more for text in run for more in part]
            continue
        edge = _EDGE * (str(item[0]) == "AT" and str(item[1]) != "AT_NON_BOUNDARY")
        choices += [[text + edge for text in run], _inside(item)]
        run = part or [edge]
    best = max([*choices, run], key=_worth)
    return best if _worth(best)[0] else []


def literals_of(pattern: str) -> list[Literal]:
    texts = _required(_PARSER.parse(pattern))
    if not texts:
        raise ValueError(f"no plain text is required by {pattern}")
    return [Literal.of(text) for text in dict.fromkeys(texts)]
