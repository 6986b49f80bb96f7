"""Collects all that the patterns see in a set of logs, with no judgement."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from opdoctor.errors import InputError
from opdoctor.knowledge.log_reading import Symptom, setting, symptoms
from opdoctor.knowledge.signatures import Signature, signatures
from opdoctor.logs.lines import frames_in, is_quoted_source
from opdoctor.logs.scan import FoundText, Scan, Watch
from opdoctor.logs.stream import STDIN, EmptyLog, blocks
from opdoctor.model.log import Line
from opdoctor.privacy.names import Name, names_from, patterns_for_logs
from opdoctor.privacy.secrets import shortened

_LONGEST_LINE = 360
_MOST_FRAMES = 12
_MANY = 64
_LISTS = ("gpu", "interpreter", "op", "op_row", "requested")  # of the rest, the first counts
# Linux's numbers, whatever this machine's are.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGNAL_WORDS = {"ill": 4, "abo": 6, "bus": 7, "kil": 9, "seg": 11, "acc": 11}


@dataclass(frozen=True)
class Match:
    signature: Signature
    line: Line
    details: Mapping[str, str]
    is_soft: bool  # on a line that only warns
    frames: tuple[str, ...]


@dataclass(frozen=True)
class Exit:
    line: Line
    signal: str | None
    status: int | None


@dataclass
class Reading:
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)
    symptoms: dict[Symptom, list[Line]] = field(default_factory=lambda: defaultdict(list))
    marks: dict[str, list[Line]] = field(default_factory=dict)
    exits: list[Exit] = field(default_factory=list)  # other than with 0
    exceptions: list[tuple[Line, bool]] = field(default_factory=list)  # and whether it only warns
    compiler_errors: list[Line] = field(default_factory=list)
    values: dict[str, list[tuple[int, str, Line]]] = field(default_factory=dict)
    tails: list[list[Line]] = field(default_factory=list)
    names: list[Name] = field(default_factory=list)

    def found(self, fact: str) -> list[tuple[str, Line]]:
        """From the most trusted pattern that matched, in the log's order."""
        values = self.values.get(fact, [])
        best = min((rank for rank, *_ in values), default=0)
        chosen = [(value, line) for rank, value, line in values if rank == best]
        return sorted(chosen, key=lambda pair: self.place(pair[1]))

    def value(self, fact: str) -> str | None:
        return next((value for value, _ in self.found(fact)), None)

    def place(self, line: Line) -> tuple[int, int]:
        return self.files.index(line.file), line.number


def _around(found: FoundText) -> str:
    """The line, or as much of a long one as shows the match."""
    text, (start, end) = found.match.string, found.match.span()
    before, after = text[:start], text[end:]
    # Where the scan cut an endless line, the word there may be half of a secret.
    if found.is_cut_before:
        before = re.sub(r"^\S*", "...", before)
    if found.is_cut_after:
        after = re.sub(r"(?<!\S)\S*$", "...", after, count=1)
    return shortened(before + text[start:end] + after, _LONGEST_LINE, len(before)).strip()


def _is_soft(match: re.Match[str]) -> bool:
    lead = re.sub(r"\S*/\S*|'[^']*'", "", match.string[: match.start()])  # a path has no tone
    return bool(re.search(setting("soft"), lead)) and not re.search(
        setting("serious"), match.string
    )


def _is_a_message(found: FoundText) -> bool:
    return not is_quoted_source(found.match.string, found.match.start(), found.previous)


def _has_its_context(signature: Signature, found: FoundText, frames: Sequence[str]) -> bool:
    contexts = (
        (signature.after, "".join(f"{line}\n" for line in found.before)),
        (signature.frames, "\n".join(frames)),
        (signature.raised_in, "".join(frames[-1:])),
    )
    return all(re.search(wanted, text) for wanted, text in contexts if wanted)


class _FileReader:
    def __init__(self, reading: Reading, name: str) -> None:
        self._reading, self._name = reading, name

    def _line(self, found: FoundText) -> Line:
        return Line(self._name, found.number, _around(found))

    def _signature(self, signature: Signature, found: FoundText) -> bool:
        if not _is_a_message(found):
            return False
        frames = frames_in(found.before)
        if not _has_its_context(signature, found, frames):
            return False
        details = {name: value for name, value in found.match.groupdict().items() if value}
        is_soft = _is_soft(found.match) and not signature.any_tone
        kept = tuple(frame[:_LONGEST_LINE] for frame in frames[-_MOST_FRAMES:])
        self._reading.matches.append(Match(signature, self._line(found), details, is_soft, kept))
        return not is_soft  # warnings must not use up the signature

    def _message(self, lines: list[Line], found: FoundText) -> bool:
        is_error = not _is_soft(found.match) and _is_a_message(found)
        lines += [self._line(found)] if is_error else []
        return is_error

    def _exception(self, found: FoundText) -> bool:
        is_message = _is_a_message(found)
        self._reading.exceptions += (
            [(self._line(found), _is_soft(found.match))] if is_message else []
        )
        return is_message

    def _exit(self, found: FoundText) -> bool:
        groups = {k.removeprefix("also_"): v for k, v in found.match.groupdict().items() if v}
        status = int(groups["status"]) if "status" in groups else None
        if status == 0 or not _is_a_message(found):
            return False
        if status is None:
            words = groups.get("words", "")[:3].lower()
            number = _SIGNAL_WORDS.get(words, int(groups.get("number", 0)))
        else:  # as Python gives it, as Python's through a shell, or as a shell does
            number = -status if status < 0 else 256 - status if status > 192 else status - 128
        signal = groups.get("name") or _SIGNALS.get(number)
        self._reading.exits.append(Exit(self._line(found), signal, status))
        return True

    def _mark(self, name: str, found: FoundText) -> bool:
        # Progress comes all through a log and is never shown, so its text is not worth masking.
        line = Line(self._name, found.number, "") if name == "progress" else self._line(found)
        self._reading.marks.setdefault(name, []).append(line)
        return True

    def _fact(self, name: str, rank: int, found: FoundText) -> bool:
        value = found.match["value"] or found.match["also"]
        self._reading.values.setdefault(name, []).append((rank, value.strip(), self._line(found)))
        return True

    def _private_name(self, kind: str, found: FoundText) -> bool:
        self._reading.names += names_from(kind, found.match["value"])
        return True

    def watches(self) -> list[Watch]:
        reading, message = self._reading, partial(Watch, unless=re.compile(setting("chatter")))
        return [
            *(
                message(s.line, partial(self._signature, s))
                for s in signatures()
                if s.only != "trials"
            ),
            *(
                message(s.line, partial(self._message, reading.symptoms[s]))
                for s in symptoms()
                if s.line
            ),
            message(setting("exception"), self._exception, _MANY),
            message(setting("compiler_error"), partial(self._message, reading.compiler_errors)),
            *(Watch(pattern, self._exit, _MANY) for pattern in setting("exit")),
            *(
                Watch(pattern, partial(self._mark, n), 3, n == "progress")
                for n, pattern in setting("marks").items()
            ),
            *(
                Watch(pattern, partial(self._fact, name, rank), _MANY if name in _LISTS else 1)
                for name, patterns in setting("facts").items()
                for rank, pattern in enumerate(patterns)
            ),
            *(
                Watch(pattern, partial(self._private_name, kind), _MANY)
                for kind, pattern in patterns_for_logs()
            ),
        ]


def read_blocks(logs: Mapping[str, Iterable[bytes]]) -> Reading:
    """Raises InputError. Among several files, as from Slurm, an empty one is only noted."""
    reading = Reading()
    for name, pieces in logs.items():
        try:
            tail = Scan(_FileReader(reading, name).watches()).run(pieces)
        except EmptyLog as error:
            reading.notes.append(f"{name}: {error}")
            continue
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        reading.files.append(name)
        reading.tails.append([Line(name, number, text) for number, text in tail])
    if not reading.files:
        raise InputError("; ".join(reading.notes))
    return reading


def read_logs(paths: Sequence[str]) -> Reading:
    """Raises InputError."""
    names = {"stdin" if path == STDIN else path: path for path in paths}
    notes: dict[str, list[str]] = {name: [] for name in names}
    reading = read_blocks({name: blocks(path, notes[name]) for name, path in names.items()})
    reading.notes += (f"{name}: {note}" for name in names for note in notes[name])
    return reading
