"""Collects all that the patterns see in a set of logs, with no judgement."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opdoctor.errors import InputError
from opdoctor.knowledge.catalogue import Catalogue, built_in
from opdoctor.knowledge.entries import Signature
from opdoctor.knowledge.log_reading import Symptom, log_patterns
from opdoctor.logs.lines import frames_in, is_quoted_source
from opdoctor.logs.scan import FoundText, Scan, Watch
from opdoctor.logs.stream import STDIN, EmptyLog, blocks, cleaned
from opdoctor.model.facts import Fact, known, unknown
from opdoctor.model.log import Line
from opdoctor.privacy.names import Name, names_from, patterns_for_logs
from opdoctor.privacy.secrets import shortened

NOT_SAID = unknown("the log does not say")

_LONGEST_LINE = 360
_MOST_FRAMES = 12
_MANY = 64
_LISTS = ("gpu", "interpreter", "op", "op_row", "requested")  # of the rest, the first counts
# Linux's numbers, whatever this machine's are.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGNAL_WORDS = {"ill": 4, "abo": 6, "bus": 7, "kil": 9, "seg": 11, "acc": 11}


@dataclass(frozen=True)
class Match:
    """A line that shows a signature."""

    signature: Signature
    line: Line
    details: Mapping[str, str]
    is_soft: bool  # on a line that only warns
    frames: tuple[str, ...]

    @property
    def cause(self) -> str:
        return self.signature.cause


@dataclass(frozen=True)
class Exit:
    line: Line
    signal: str | None
    status: int | None


@dataclass
class Reading:
    catalogue: Catalogue = field(default_factory=built_in)
    more_facts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # providers' patterns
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
        """Gives a fact's values in the log's order, from its most trusted matching pattern."""
        values = self.values.get(fact, [])
        best = min((rank for rank, *_ in values), default=0)
        chosen = [(value, line) for rank, value, line in values if rank == best]
        return sorted(chosen, key=lambda pair: self.place(pair[1]))

    def value(self, fact: str) -> str | None:
        return next((value for value, _ in self.found(fact)), None)

    def fact(self, value: object, *names: str) -> Fact[Any]:
        """Makes a fact of a value that was worked out from these of the log's values."""
        lines = [line for name in names for _, line in self.found(name)[:1]]
        return known(value, f"line {lines[0].number} of the log") if value and lines else NOT_SAID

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
    return bool(re.search(log_patterns().soft, lead)) and not re.search(
        log_patterns().serious, match.string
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

    def watches_for_causes(self, signatures: Iterable[Signature]) -> list[Watch]:
        lines = self._reading.symptoms
        message = partial(Watch, unless=re.compile(log_patterns().chatter))
        symptoms = log_patterns().symptoms
        return [
            *(message(s.line, partial(self._signature, s)) for s in signatures),
            *(message(s.line, partial(self._message, lines[s])) for s in symptoms if s.line),
        ]

    def watches(self) -> list[Watch]:
        reading, message = self._reading, partial(Watch, unless=re.compile(log_patterns().chatter))
        signatures = (each for each in reading.catalogue.signatures if not each.only_in_trials)
        return [
            *self.watches_for_causes(signatures),
            message(log_patterns().exception, self._exception, _MANY),
            message(log_patterns().compiler_error, partial(self._message, reading.compiler_errors)),
            *(Watch(pattern, self._exit, _MANY) for pattern in log_patterns().exit),
            *(
                Watch(pattern, partial(self._mark, n), 3, n == "progress")
                for n, pattern in log_patterns().marks.items()
            ),
            *(
                Watch(pattern, partial(self._fact, name, rank), _MANY if name in _LISTS else 1)
                for name, patterns in {**log_patterns().facts, **reading.more_facts}.items()
                for rank, pattern in enumerate(patterns)
            ),
            *(
                Watch(pattern, partial(self._private_name, kind), _MANY)
                for kind, pattern in patterns_for_logs()
            ),
        ]


def read_output(output: str, catalogue: Catalogue, signatures: Iterable[Signature]) -> Reading:
    """Reads what a trial printed, as a log is read, but only for what shows a cause."""
    reading = Reading(catalogue, files=[""])
    Scan(_FileReader(reading, "").watches_for_causes(signatures)).run([cleaned(output)])
    return reading


def read_blocks(logs: Mapping[str, Iterable[bytes]], reading: Reading) -> Reading:
    """Reads logs into `reading`. An empty one among several is only noted. Raises InputError."""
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


def read_logs(paths: Sequence[str], reading: Reading) -> Reading:
    """Reads files into `reading`. Raises InputError."""
    names = {"stdin" if path == STDIN else path: path for path in paths}
    notes: dict[str, list[str]] = {name: [] for name in names}
    read_blocks({name: blocks(path, notes[name]) for name, path in names.items()}, reading)
    reading.notes += (f"{name}: {note}" for name in names for note in notes[name])
    return reading
