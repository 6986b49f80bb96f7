"""A check as GitHub Actions annotations."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opdoctor.model.report import Finding, Report, Severity
from opdoctor.render import wording
from opdoctor.render.printable import printable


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
    if finding.id.startswith("config-") and config:
        properties["file"] = os.path.normpath(config)
    listing = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    return f"::{level} {listing}::{_data(wording.finding_in_full(finding))}"


def with_verdict(annotations: Iterable[str], verdict: wording.Verdict) -> str:
    return "".join(f"{line}\n" for line in (*annotations, _data(printable(": ".join(verdict)))))


def render_github(report: Report) -> str:
    config = report.job.config if report.job else None
    notes = (annotation(f, fails=f in report.failures, config=config) for f in report.findings)
    return with_verdict(notes, wording.verdict(report))
