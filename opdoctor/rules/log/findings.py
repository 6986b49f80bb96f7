"""Weighs what a log shows, hints at and states, to put the root cause first."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from opdoctor.knowledge.entries import Cause, Trait
from opdoctor.logs.causes import one_per_line, precedence
from opdoctor.logs.reading import Match, Reading
from opdoctor.model.log import Consequence, Line, LogSummary
from opdoctor.model.report import Finding, Severity
from opdoctor.rules.log.ending import (
    SymptomMatch,
    is_overruled,
    own_errors,
    symptoms_shown,
    went_on,
)

# Gives the details of the op or package that these lines and frames are about.
Subject = Callable[[Iterable[str]], dict[str, str]]

_MOST_LINES = 3
_SAME_BUT_FOR_NUMBERS = str.maketrans("", "", "0123456789")


def _distinct(lines: Iterable[Line]) -> tuple[Line, ...]:
    firsts: dict[str, Line] = {}
    for line in lines:
        firsts.setdefault(line.text.translate(_SAME_BUT_FOR_NUMBERS), line)
    return tuple(firsts.values())[:_MOST_LINES]


def _severity(match: Match, reading: Reading, errors: Sequence[Line]) -> Severity:
    severity = match.signature.severity
    goes_on = went_on(reading, match.line)
    if severity is Severity.WARNING and match.is_soft:
        is_expected = any(s.cause == "torch-cpu-only" for s in reading.matches)
        return Severity.INFO if errors or goes_on or is_expected else severity
    if match.is_soft:
        # A wrapper may log a child's whole traceback as INFO.
        raised = any(
            reading.place(line) == reading.place(match.line) for line, _ in reading.exceptions
        )
        is_fatal = raised and match.frames and not (errors or goes_on) and reading.exits
        return severity if is_fatal else Severity.INFO
    if (
        severity is Severity.ERROR
        and goes_on
        and reading.catalogue.has(match.cause, Trait.SURVIVABLE)
    ):
        return Severity.WARNING
    return severity


def _finding(cause: Cause, severity: Severity, summary: str, lines: Iterable[Line]) -> Finding:
    return Finding(cause.id, severity, summary, cause.consequence, lines=_distinct(lines))


def _matched(
    reading: Reading, errors: Sequence[Line], subject: Subject
) -> tuple[dict[str, Finding], set[str]]:
    """A finding for each cause, and the causes that are not worth a word if they stay hints."""
    by_cause: dict[str, list[tuple[Severity, Match]]] = {}
    for match in one_per_line(reading):
        by_cause.setdefault(match.cause, []).append((_severity(match, reading, errors), match))
    findings, unspoken = {}, set()
    for cause in sorted(by_cause, key=lambda cause: precedence(cause, reading.catalogue)):
        severity = min((severity for severity, _ in by_cause[cause]), key=lambda s: s.rank)
        worst = [match for its_severity, match in by_cause[cause] if its_severity is severity]
        says = next((match.signature.says for match in worst if match.signature.says), None)
        summary = says or reading.catalogue.causes[cause].title
        if severity is Severity.WARNING and not says and went_on(reading, worst[0].line):
            summary += ", but the job went on"
        if severity is Severity.INFO and not says:
            unspoken.add(cause)
        details = {**subject((worst[0].line.text, *worst[0].frames)), **worst[0].details}
        finding = _finding(
            reading.catalogue.causes[cause], severity, summary, (match.line for match in worst)
        )
        findings[cause] = replace(finding, details=details)
    return findings, unspoken


def _merged(matched: Finding | None, stated: Finding) -> Finding:
    """Joins two findings of one cause. It keeps the rule's summary, which has versions."""
    if matched is None:
        return stated
    lines = {(line.file, line.number): line for line in (*matched.lines, *stated.lines)}
    return replace(
        stated, lines=tuple(lines.values()), details={**stated.details, **matched.details}
    )


def _candidates(
    shown: SymptomMatch,
    reading: Reading,
    known: Mapping[str, Finding],
    stated: Container[str],
    subject: Subject,
) -> list[Finding]:
    symptom, marks = shown.symptom, reading.marks
    if hinted := next((known[cause] for cause in symptom.causes if cause in known), None):
        # A rule's summary has versions in it. A hint's may say that there is no harm.
        summary = (
            hinted.summary if hinted.id in stated else reading.catalogue.causes[hinted.id].title
        )
        return [replace(hinted, severity=Severity.ERROR, summary=summary)]
    guesses = list(dict.fromkeys(guess.cause for guess in symptom.guesses if guess.holds(marks)))
    is_sure = symptom.is_sure(marks)
    is_decided = is_sure and len(guesses) == 1
    findings = []
    for number, cause in enumerate(reading.catalogue.causes[guess] for guess in guesses):
        errors = (
            sorted(reading.compiler_errors, key=reading.place)
            if cause.id == "op-build-failed"
            else []
        )
        severity = Severity.ERROR if is_sure and not number else Severity.WARNING
        summary = cause.title if number else f"{cause.title}; {shown.meaning}"
        finding = _finding(cause, severity, summary, (*_distinct(errors)[:2], shown.line))
        findings.append(
            replace(
                finding,
                details=subject((shown.line.text,)),
                candidate=None if is_decided else number + 1,
                tell_apart=None if is_decided or errors else cause.tell_apart,
            )
        )
    return findings


def _consequences(
    reading: Reading,
    shown: Iterable[SymptomMatch],
    dependent: Iterable[Finding],
    spent: Iterable[Line],
) -> tuple[Consequence, ...]:
    found = [one.consequence for one in shown if not one.symptom.last]
    found += (Consequence(f.lines[0], "this follows when another rank dies") for f in dependent)
    if plain := [ending.line for ending in reading.exits if not ending.signal]:
        found.append(Consequence(max(plain, key=reading.place), "the failure was passed on"))
    taken = {reading.place(line) for line in spent}
    unique = {reading.place(c.line): c for c in reversed(found)}
    return tuple(unique[place] for place in sorted(unique.keys() - taken))


def _follow_from_another(
    reading: Reading,
    proven: Sequence[Finding],
    errors: Sequence[Line],
    shown: Sequence[SymptomMatch],
) -> list[Finding]:
    deaths = [*errors, *(one.line for one in shown if one.symptom.signal and one.symptom.sure)]
    return [
        finding
        for finding in proven
        if reading.catalogue.has(finding.id, Trait.SECONDARY)
        and (
            finding is not proven[0] or any(line.comes_before(finding.lines[0]) for line in deaths)
        )
    ]


def judge_log(
    reading: Reading, stated: Sequence[Finding], subject: Subject
) -> tuple[list[Finding], LogSummary]:
    """Makes a log's findings, root cause first. `stated` are those of the live rules."""
    errors, shown = own_errors(reading), symptoms_shown(reading)
    known, unspoken = _matched(reading, errors, subject)
    proven = [finding for finding in known.values() if finding.severity is Severity.ERROR]
    dependent = _follow_from_another(reading, proven, errors, shown)
    for finding in dependent:
        del known[finding.id]
    for finding in stated:
        finding = replace(finding, details={**finding.details, **subject(())})
        known[finding.id] = _merged(known.get(finding.id), finding)
        unspoken.discard(finding.id)

    firsts = [replace(known[f.id], severity=f.severity) for f in proven if f not in dependent]
    for one in () if firsts else shown:
        if not is_overruled(one, errors) and (
            firsts := _candidates(one, reading, known, {f.id for f in stated}, subject)
        ):
            break

    # A fault in the stated versions is an error only where nothing else explains the log.
    is_explained = bool(errors) or any(
        f.severity is Severity.ERROR and not f.candidate for f in firsts
    )
    is_explained |= bool(firsts and reading.exits)
    is_healthy = "progress" in reading.marks and not firsts and not errors
    for finding in stated:
        severity = (
            Severity.INFO if is_healthy else Severity.WARNING if is_explained else finding.severity
        )
        known[finding.id] = replace(known[finding.id], severity=severity)
    listed = {finding.id for finding in firsts} | unspoken
    others = [finding for cause, finding in known.items() if cause not in listed]
    findings = sorted([*firsts, *others], key=lambda finding: finding.severity.rank)

    spent = [line for finding in findings for line in finding.lines]
    consequences = _consequences(reading, shown, dependent, spent)
    files, notes = tuple(reading.files), tuple(reading.notes)
    if findings and findings[0].severity is not Severity.INFO and (firsts or not errors):
        findings[0] = replace(findings[0], consequences=consequences)
        return findings, LogSummary(files, notes=notes)
    return findings, LogSummary(files, errors[0] if errors else None, consequences, notes)
