"""A check as GitHub Actions annotations."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opdoctor.knowledge.catalogue import built_in
from opdoctor.knowledge.entries import Trait
from opdoctor.model.report import Finding, Report, Severity
from opdoctor.privacy.secrets import shortened
from opdoctor.render import wording
from opdoctor.render.printable import printable

# The runner cuts a longer message, and shows only this many annotations of a level for one step.
# Source: ExecutionContext.cs in https://github.com/actions/runner
_LONGEST_MESSAGE, _MOST_OF_A_LEVEL = 4096, 10


def _message(finding: Finding) -> str:
    """The whole finding, or else less evidence and fewer alternatives, so that the fix is kept."""
    while len(text := wording.finding_in_full(finding)) > _LONGEST_MESSAGE:
        if len(finding.evidence) > 1:
            finding = replace(finding, evidence=finding.evidence[:-1])
        elif len(finding.remedies) > 1:
            finding = replace(finding, remedies=finding.remedies[:-1])
        else:
            brief = replace(finding, summary=shortened(finding.summary, 500), evidence=())
            return shortened(wording.finding_in_full(brief), _LONGEST_MESSAGE)
    return text


def _data(text: str) -> str:
    # The runner also obeys an older syntax, anywhere in a line.
    return text.replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")


def _property(text: str) -> str:
    return _data(printable(text)).replace(":", "%3A").replace(",", "%2C")


def annotation(finding: Finding, *, fails: bool, config: str | None = None) -> str:
    level = "notice"
    if fails:
        level = "error"
    elif finding.severity is Severity.WARNING and not finding.waived:
        level = "warning"
    properties = {"title": f"opdoctor: {finding.id}{' (waived)' if finding.waived else ''}"}
    if built_in().has(finding.id, Trait.ABOUT_THE_CONFIG) and config:
        properties["file"] = os.path.normpath(config)
    listing = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    return f"::{level} {listing}::{_data(_message(finding))}"


def _within_the_limit(annotations: Iterable[str]) -> Iterator[str]:
    """Groups annotations by level. The last that GitHub shows says that more follow."""
    by_level: dict[str, list[str]] = {}
    for line in annotations:
        by_level.setdefault(line.partition(" ")[0], []).append(line)
    for level, lines in by_level.items():
        if len(lines) > _MOST_OF_A_LEVEL:
            more = len(lines) - _MOST_OF_A_LEVEL + 1
            lines.insert(-more, f"{level} title=opdoctor::{more} more are in the log of this step.")
        yield from lines


def with_headline(annotations: Iterable[str], headline: wording.Headline) -> str:
    lines = (*_within_the_limit(annotations), _data(printable(": ".join(headline))))
    return "".join(f"{line}\n" for line in lines)


def render_github(report: Report) -> str:
    config = report.job.config if report.job else None
    notes = (annotation(f, fails=f in report.failures, config=config) for f in report.findings)
    return with_headline(notes, wording.headline(report))
