"""How a job ended: the symptoms that it showed, and the errors that are its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opdoctor.knowledge.log_reading import Symptom, log_patterns
from opdoctor.logs.excerpt import brief
from opdoctor.logs.reading import Reading
from opdoctor.model.log import Consequence, Line
from opdoctor.model.report import Severity

# What follows is the user's looking around, or the end of a wait.
_AFTERWARDS = re.compile(
    r"(^|[\w~)\]/])[$#>] \w|extension op report|Collecting environment info|Traceback \(most"
)
_SAYS_NOTHING = re.compile(r"^[\W_]*$|^```|WARN|[Ww]arn|\[INFO\]|^srun: |^\[W")
_MOST_UNKNOWN_LINES = 3
_SIGTERM = (-15, 143)


@dataclass(frozen=True)
class SymptomMatch:
    symptom: Symptom
    line: Line
    meaning: str

    @property
    def consequence(self) -> Consequence:
        return Consequence(self.line, self.meaning)


def went_on(reading: Reading, line: Line) -> bool:
    """Whether training went on after this line, with no failure close behind it."""
    later = [mark for mark in reading.marks.get("progress", ()) if line.comes_before(mark)]
    # Other ranks, and buffered output, add a few lines of progress after a fatal error.
    failed = any(not ending.line.comes_before(line) for ending in reading.exits)
    return len(later) > (2 if failed else 0)


def own_errors(reading: Reading) -> list[Line]:
    """The exceptions that are no signature and no symptom, and that the job did not outlive."""
    known = {
        reading.place(s.line) for s in reading.matches if s.signature.severity is not Severity.INFO
    }
    known |= {reading.place(line) for lines in reading.symptoms.values() for line in lines}
    known |= {reading.place(ending.line) for ending in reading.exits if ending.signal}
    errors = (
        line
        for line, is_soft in reading.exceptions
        if not is_soft and reading.place(line) not in known and not went_on(reading, line)
    )
    return sorted(errors, key=reading.place)


def _stall(tail: Sequence[Line]) -> tuple[Symptom, Line] | None:
    """The last thing that the job is seen to do, if next to nothing follows it."""
    stalls = [
        (symptom, re.compile(symptom.last)) for symptom in log_patterns().symptoms if symptom.last
    ]
    progress, cancelled = (
        re.compile(log_patterns().marks[name]) for name in ("progress", "cancelled")
    )
    unknown = 0
    for line in reversed(tail):
        symptom = next((s for s, pattern in stalls if pattern.search(line.text)), None)
        if symptom or progress.search(line.text):
            is_last = symptom and symptom.means and unknown <= _MOST_UNKNOWN_LINES
            return (symptom, replace(line, text=brief(line.text))) if symptom and is_last else None
        if _AFTERWARDS.search(line.text) or cancelled.search(line.text):
            unknown = 0
        elif not _SAYS_NOTHING.search(line.text):
            unknown += 1
    return None


def _signal(reading: Reading, symptom: Symptom) -> Iterator[SymptomMatch]:
    endings = [ending for ending in reading.exits if ending.signal == symptom.signal]
    for ending in sorted(endings, key=lambda ending: reading.place(ending.line))[:1]:
        name = f"exit status {ending.status} is" if ending.status else "this is"
        yield SymptomMatch(symptom, ending.line, f"{name} {symptom.signal}: {symptom.means}")


def symptoms_shown(reading: Reading) -> list[SymptomMatch]:
    """Lists the symptoms that the log shows, the more telling first."""
    ended = (
        any(e.status not in _SIGTERM for e in reading.exits) and "cancelled" not in reading.marks
    )
    stalls = [] if ended else [_stall(tail) for tail in reading.tails]
    # One file stops early if the job's later output went to another.
    is_alone = len(stalls) == 1 or "progress" not in reading.marks
    stalled = dict(stall for stall in stalls if stall and is_alone)
    shown: list[SymptomMatch] = []
    for symptom in (symptom for symptom in log_patterns().symptoms if symptom.holds(reading.marks)):
        if symptom.signal:
            shown += _signal(reading, symptom)
        elif symptom in stalled:
            shown.append(SymptomMatch(symptom, stalled[symptom], symptom.means))
        elif lines := [line for line in reading.symptoms[symptom] if not went_on(reading, line)]:
            firsts = {
                re.sub(r"[\W\d]", "", line.text)[:20]: line
                for line in sorted(lines, key=reading.place)[::-1]
            }
            shown += (
                SymptomMatch(symptom, line, symptom.means)
                for line in sorted(firsts.values(), key=reading.place)[:3]
            )
    return shown


def is_overruled(shown: SymptomMatch, errors: Sequence[Line]) -> bool:
    if shown.symptom.yields or shown.symptom.last:
        return bool(errors)
    return any(e.comes_before(shown.line) or e.file != shown.line.file for e in errors)
