"""Places in a pasted log."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str

    def place(self, *, with_file: bool) -> str:
        return f"{self.file}, line {self.number}" if with_file else f"line {self.number}"

    def comes_before(self, other: Line) -> bool:
        return self.file == other.file and self.number < other.number


@dataclass(frozen=True)
class Consequence:
    line: Line
    meaning: str


@dataclass(frozen=True)
class LogSummary:
    files: tuple[str, ...]
    own_error: Line | None = None  # what the job stopped on, where no known cause explains that
    endings: tuple[Consequence, ...] = ()  # those that follow from no finding
    notes: tuple[str, ...] = ()
    # The users and hosts that the whole log names, for shareable output to mask.
    names: tuple[tuple[str, str], ...] = field(default=(), repr=False, metadata={"json": False})
