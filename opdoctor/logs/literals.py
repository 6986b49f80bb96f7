"""Finds the text that a regular expression cannot match without, and which of those a block has.

Python's own engine is far too slow to try hundreds of patterns on a gigabyte, and Hyperscan has no
groups or look-arounds. So the one finds where the other need look.
"""

import importlib
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_LONG_ENOUGH, _MOST_SPELLINGS = 16, 24
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")


class Literal(NamedTuple):
    text: bytes  # empty for a pattern that requires none, which is then tried on every line
    any_case: bool = False  # then `text` is in lower case


Item = tuple[Any, Any]
Finder = Callable[[bytes], list[Literal]]  # gives the literals that a block has, in their order


def hyperscan_finder(literals: Sequence[Literal]) -> Finder:
    import hyperscan

    database, once = hyperscan.Database(), hyperscan.HS_FLAG_SINGLEMATCH
    database.compile(
        expressions=[b"".join(b"\\x%02x" % b for b in text) or b"(?s)." for text, _ in literals],
        ids=list(range(len(literals))),
        flags=[once | hyperscan.HS_FLAG_CASELESS * any_case for _, any_case in literals],
    )

    def find(block: bytes) -> list[Literal]:
        found: list[int] = []
        database.scan(block, match_event_handler=lambda number, *_: found.append(number))
        return [literals[number] for number in sorted(found)]

    return find


def plain_finder(literals: Sequence[Literal]) -> Finder:
    def find(block: bytes) -> list[Literal]:
        lower = block.lower()
        return [each for each in literals if each.text in (lower if each.any_case else block)]

    return find


def finder(literals: Sequence[Literal]) -> Finder:
    try:
        return hyperscan_finder(literals)
    except Exception:  # it has no wheel for this system, or refuses this CPU
        return plain_finder(literals)


def _spellings(item: Item) -> list[str] | None:
    """Every text that this can match, if those are few."""
    name, argument = str(item[0]), item[1]
    if name == "LITERAL":
        return [chr(argument)]
    if name == "IN" and all(str(kind) == "LITERAL" for kind, _ in argument):
        return [chr(code) for _, code in argument]
    if name == "SUBPATTERN":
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
    shortest = min((len(text) for text in alternatives), default=0)
    return min(shortest, _LONG_ENOUGH), shortest - _LONG_ENOUGH * len(alternatives)


def _inside(item: Item) -> list[str]:
    name, argument = str(item[0]), item[1]
    if name == "SUBPATTERN":
        return _required(argument[3])
    if name == "BRANCH":
        branches = [_required(branch) for branch in argument[1]]
        return [text for branch in branches for text in branch] if all(branches) else []
    return _required(argument[2]) if name in _REPEATS and argument[0] else []


def _required(sequence: Iterable[Item]) -> list[str]:
    """Finds texts of which every match has one. Empty if there are none to be had."""
    choices: list[list[str]] = []
    run = [""]
    for item in sequence:
        part = _spellings(item)
        if part and len(run) * len(part) <= _MOST_SPELLINGS:
            choices += [run] if len(part) > 1 else []
            run = [text + more for text in run for more in part]
            continue
        choices += [run, _inside(item)]
        run = part or [""]
    best = max([*choices, run], key=_worth)
    return best if _worth(best)[0] else []


def literals_of(pattern: str) -> list[Literal]:
    """Texts of which every match has at least one."""
    texts = _required(_PARSER.parse(pattern))
    # Where only a part ignores case, ignoring it everywhere finds a few lines too many at worst.
    any_case = bool(re.search(r"\(\?[a-zA-Z]*i", pattern))
    if not texts or (any_case and not "".join(texts).isascii()):
        return [Literal(b"")]
    found = (Literal((text.lower() if any_case else text).encode(), any_case) for text in texts)
    return list(dict.fromkeys(found))
