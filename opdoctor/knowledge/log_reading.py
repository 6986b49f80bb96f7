"""Typed access to checks/logs.toml."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from opdoctor.knowledge.files import read


@dataclass(frozen=True, kw_only=True)
class Conditional:
    """Holds if the log has one of the marks in `with_`, if any, and none of those in `without`."""

    with_: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def holds(self, marks: Collection[str]) -> bool:
        has_one = not self.with_ or any(mark in marks for mark in self.with_)
        return has_one and not any(mark in marks for mark in self.without)


@dataclass(frozen=True)
class Guess(Conditional):
    cause: str


@dataclass(frozen=True)
class Symptom(Conditional):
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


def setting(name: str) -> Any:
    return read("logs.toml")[name]


def _fields(row: Mapping[str, Any]) -> dict[str, Any]:
    frozen = {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
    return {"with_" if key == "with" else key: value for key, value in frozen.items()}


@cache
def symptoms() -> tuple[Symptom, ...]:
    """The more telling first."""

    def symptom(row: Mapping[str, Any]) -> Symptom:
        guesses = tuple(Guess(**_fields(guess)) for guess in row.get("guesses", ()))
        return Symptom(**{**_fields(row), "guesses": guesses})

    return tuple(map(symptom, setting("symptom")))
