"""Typed access to checks/logs.toml."""

from collections.abc import Collection
from functools import cache

from msgspec import field

from opdoctor.resources import CHECKS
from opdoctor.toml_files import Entry, load


class Conditional(Entry, frozen=True, kw_only=True):
    """Holds if the log has one of the marks in `with_`, if any, and none of those in `without`."""

    with_: tuple[str, ...] = field(default=(), name="with")
    without: tuple[str, ...] = ()

    def holds(self, marks: Collection[str]) -> bool:
        has_one = not self.with_ or any(mark in marks for mark in self.with_)
        return has_one and not any(mark in marks for mark in self.without)


class Guess(Conditional, frozen=True):
    cause: str


class Symptom(Conditional, frozen=True):
    means: str
    line: str | None = None
    signal: str | None = None
    last: str | None = None
    causes: tuple[str, ...] = ()
    guesses: tuple[Guess, ...] = ()
    sure: bool = False
    needs: tuple[str, ...] = ()
    doubt: tuple[str, ...] = ()
    yields: bool = False

    def is_sure(self, marks: Collection[str]) -> bool:
        if self.last and "cancelled" in marks and "progress" not in marks:
            return True  # somebody gave up waiting, so the log was not merely cut there
        return self.sure and Conditional(with_=self.needs, without=self.doubt).holds(marks)


class LogPatterns(Entry, frozen=True):
    soft: str
    serious: str
    chatter: str
    exception: str
    compiler_error: str
    exit: tuple[str, ...]
    marks: dict[str, str]
    symptoms: tuple[Symptom, ...] = field(name="symptom")  # the more telling first
    facts: dict[str, tuple[str, ...]]


@cache
def log_patterns() -> LogPatterns:
    return load(CHECKS / "logs.toml", LogPatterns)
