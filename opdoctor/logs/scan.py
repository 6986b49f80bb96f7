"""Streams a log past a set of patterns, in time that is linear in its size."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from opdoctor.logs.lines import split_prefix
from opdoctor.logs.literals import Literal, literals_of, words_in

# A line is seen only this far to either side of a literal, which bounds each pattern's work.
_REACH = 1000
_KEPT_BYTES = 64 << 10  # of the block before, for context, and of the end
_CONTEXT_BYTES, _CONTEXT_LINES = 24 << 10, 80
# After this many, a pattern rests until the end of the log: 64 ranks say nothing that one does not.
_ENOUGH_KEPT, _ENOUGH_REFUSED = 64, 1024
_LINE_BREAK = re.compile(r"\r*\n|\r")


class Hit:
    """A match, which can look back for as long as the scan stays in its block."""

    def __init__(
        self, buffer: bytes, start: int, number: int, who: str, match: re.Match[str]
    ) -> None:
        self._buffer, self._start = buffer, start
        self.number, self.who, self.match = number, who, match

    def _lines_before(self, size: int, most: int) -> list[str]:
        text = self._buffer[max(0, self._start - size) : self._start].decode(errors="ignore")
        lines: list[str] = []
        for whole in reversed(_LINE_BREAK.split(text)):
            who, line = split_prefix(whole[:_REACH])
            lines += [line] if line.strip() and who in (self.who, "") else []
            if len(lines) == most:
                break
        return lines[::-1]

    @cached_property
    def previous(self) -> str:
        return "".join(self._lines_before(_REACH, 1))

    @cached_property
    def before(self) -> list[str]:
        """The lines of the same rank."""
        return self._lines_before(_CONTEXT_BYTES, _CONTEXT_LINES)


@dataclass(frozen=True, eq=False)
class Watch:
    pattern: str
    take: Callable[[Hit], bool]  # says whether it was of use


_literals = cache(literals_of)
_compiled = cache(re.compile)


def _line_around(buffer: bytes, at: int) -> tuple[int, int]:
    low, high = max(0, at - _REACH), min(len(buffer), at + _REACH)
    start = max(buffer.rfind(b"\n", low, at) + 1, low)
    end = buffer.find(b"\n", at, high) % (high + 1)  # -1 becomes `high`
    redrawn = buffer.find(b"\r", at, end)
    return max(buffer.rfind(b"\r", start, at) + 1, start), end if redrawn < 0 else redrawn


class Scan:
    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._kept: Counter[Watch] = Counter()
        self._refused: Counter[Watch] = Counter()
        self._buffer = b""
        self._first_number = 1  # of the buffer's first line
        self._taken: set[tuple[Watch, int, str]] = set()

    def _is_resting(self, watch: Watch) -> bool:
        return self._kept[watch] >= _ENOUGH_KEPT or self._refused[watch] >= _ENOUGH_REFUSED

    def _follow(
        self, watch: Watch, literal: Literal, span: tuple[int, int], *, final: bool
    ) -> None:
        buffer, text = self._buffer, literal.text
        position, counted, number = span[0], 0, self._first_number
        while (at := buffer.find(text, position, span[1] + len(text) - 1)) >= 0:
            start, end = _line_around(buffer, at)
            is_cut = end == at + _REACH
            position = max(at + 1, end - _REACH // 2 * is_cut)
            whole, pattern = (
                buffer[start:end].decode(errors="ignore").rstrip(),
                _compiled(watch.pattern),
            )
            match = pattern.search(whole)
            if not match and "^" not in watch.pattern:
                continue
            who, line = split_prefix(whole)
            if not (match := pattern.search(line) or match):
                continue
            number, counted = number + buffer.count(b"\n", counted, at), at
            if (watch, number, match[0]) in self._taken:
                continue
            is_kept = watch.take(Hit(buffer, start, number, who, match))
            (self._kept if is_kept else self._refused)[watch] += 1
            if is_kept:
                self._taken.add((watch, number, match[0]))
            if not final and self._is_resting(watch):
                return

    def _search(self, start: int, end: int, *, final: bool = False) -> None:
        words = words_in(self._buffer[max(0, start - 1) : end + _REACH])
        vocabulary = b" ".join(words)
        for watch in self._watches:
            for literal in (
                () if not final and self._is_resting(watch) else _literals(watch.pattern)
            ):
                if literal.words <= words and literal.stem in vocabulary:
                    self._follow(watch, literal, (start, end), final=final)

    def run(self, blocks: Iterable[bytes]) -> list[tuple[int, str]]:
        """Returns the last lines, with their numbers."""
        searched = 0
        for block in blocks:
            dropped = max(0, min(searched, len(self._buffer) - _KEPT_BYTES))
            self._first_number += self._buffer.count(b"\n", 0, dropped)
            self._buffer, searched = self._buffer[dropped:] + block, searched - dropped
            # The last line may not be whole yet. The very end gets a search of its own.
            end = max(searched, len(self._buffer) - _KEPT_BYTES // 2)
            self._search(searched, end)
            searched = end
        self._search(searched, len(self._buffer), final=True)
        start = max(0, len(self._buffer) - _KEPT_BYTES)
        first = self._first_number + self._buffer.count(b"\n", 0, start)
        lines = self._buffer[start:].decode(errors="ignore").removesuffix("\n").split("\n")
        return [
            (number, split_prefix(piece[:_REACH])[1])
            for number, line in enumerate(lines, first)
            for piece in line.rstrip("\r").split("\r")
        ]
