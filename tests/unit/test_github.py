"""Annotations stay within what GitHub shows."""

from opdoctor.model.report import Finding, Remedy, Scope, Severity
from opdoctor.render.github import annotation, with_headline

FIX = Remedy("Install it", Scope.ROOT, ("apt-get install -y libaio-dev",))


def test_a_long_finding_loses_evidence_and_keeps_its_fix():
    evidence = tuple(f"line {number} " + "word " * 50 for number in range(60))
    finding = Finding("libaio-missing", Severity.ERROR, "No header", "", evidence, remedies=(FIX,))
    message = annotation(finding, fails=True).split("::", 2)[2].replace("%0A", "\n")
    assert len(message) <= 4096
    assert all(part in message for part in ("No header", "line 0 ", FIX.commands[0]))


def test_the_last_annotation_shown_says_how_many_follow():
    errors = [f"::error title=t::{number}" for number in range(13)]
    lines = with_headline([*errors, "::warning title=t::w"], ("FAIL", "no")).splitlines()
    assert lines[9].startswith("::error title=opdoctor::4 more")
    assert [line for line in lines if line in errors] == errors
    assert "more" not in with_headline(errors[:10], ("FAIL", "no"))
