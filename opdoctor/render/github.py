"""A check as GitHub Actions annotations."""

from __future__ import annotations

import os

from opdoctor.model.report import Finding, Report, Severity
from opdoctor.render import wording
from opdoctor.render.printable import printable


def _data(text: str) -> str:
    # The runner also obeys an older syntax, anywhere in a line.
    return text.replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")


def _property(text: str) -> str:
    return _data(printable(text)).replace(":", "%3A").replace(",", "%2C")


def _annotation(finding: Finding, report: Report) -> str:
    level = "notice"
    if finding in report.failures:
        level = "error"
    elif finding.severity is Severity.WARNING and not finding.waived:
        level = "warning"
    properties = {"title": f"opdoctor: {finding.id}{' (waived)' if finding.waived else ''}"}
    if finding.id.startswith("config-") and report.job and report.job.config:
        properties["file"] = os.path.normpath(report.job.config)
    listing = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    return f"::{level} {listing}::{_data(wording.finding_in_full(finding))}"


def render_github(report: Report) -> str:
    word, sentence = wording.verdict(report)
    lines = [_annotation(finding, report) for finding in report.findings]
    return "".join(f"{line}\n" for line in (*lines, _data(printable(f"{word}: {sentence}"))))
