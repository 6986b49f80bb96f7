"""The report for a terminal. Prose is wrapped; commands never are, so they can be copied whole."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from functools import partial

import click

from opdoctor.model.report import Finding, Report, Severity
from opdoctor.model.request import Depth
from opdoctor.render import wording
from opdoctor.render.environment import environment_rows
from opdoctor.render.printable import printable

_LABEL_WIDTH = 16
_WIDEST_NAME = 26
_LONGEST_EVIDENCE = 380
_BUILD_ROWS = ("Python", "torch", "DeepSpeed", "C++ compiler", "Accelerator", "Target archs")
_PROVIDER_TITLES = {"bundled": "Bundled ops", "deepspeed": "DeepSpeed's ops", "package": "Packages"}
_COLOURS = {
    **dict.fromkeys(("OK", "LIKELY", "yes"), "green"),
    **dict.fromkeys(("UNPROVEN", "warning", "likely"), "yellow"),
    **dict.fromkeys(("FAIL", "error", "no"), "red"),
    "info": "blue",
}

_bold = partial(click.style, bold=True)
_dim = partial(click.style, dim=True)


def _hanging(prefix: str, body: str, width: int, *, dim: bool = False) -> Iterator[str]:
    indent = len(click.unstyle(prefix))
    lines = textwrap.wrap(printable(body), max(20, width - indent), break_on_hyphens=False)
    for number, line in enumerate(lines or [""]):
        yield (" " * indent if number else prefix) + (_dim(line) if dim else line)


def _field(label: str, body: str, width: int, *, dim: bool = False) -> Iterator[str]:
    return _hanging(_dim(f"  {label}".ljust(_LABEL_WIDTH)), body, width, dim=dim)


def _environment(report: Report, width: int) -> Iterator[str]:
    rows = list(environment_rows(report.facts))
    title = f"Environment (opdoctor {report.opdoctor_version})"
    if report.depth is Depth.BUILD:
        title, rows = "Built with", [row for row in rows if row[0] in _BUILD_ROWS]
    yield from ("", _bold(title))
    for number, (label, value) in enumerate(rows):
        repeated = number > 0 and rows[number - 1][0] == label
        yield from _field("" if repeated else label, value, width)


def _op_table(report: Report, width: int) -> Iterator[str]:
    """One block per provider, since a column for it would not fit in 80."""
    lines = list(wording.op_lines(report))
    names = [("    " if line.is_part else "  ") + printable(line.name) for line in lines]
    name_width = min(_WIDEST_NAME, max(map(len, (*names, *_PROVIDER_TITLES.values())))) + 2
    provider = None
    for name, line in zip(names, lines, strict=True):
        if line.provider and line.provider != provider:
            provider = line.provider
            title = _PROVIDER_TITLES[provider].ljust(name_width)
            yield from ("", _bold(title) + _dim("installed  compatible  how far it got"))
        if len(name) > _WIDEST_NAME:
            yield name
            name = ""
        verdict = click.style(line.compatible, fg=_COLOURS.get(line.compatible))
        cells = name.ljust(name_width) + line.installed.ljust(11) + verdict
        yield from _hanging(cells + " " * (12 - len(line.compatible)), line.progress, width)
    if any(line.name.endswith(wording.NEEDED_MARK) for line in lines):
        yield _dim(f"  {wording.NEEDED_MARK} needed: only a fault in these is an error")


def _abridged(line: str) -> str:
    if len(line) <= _LONGEST_EVIDENCE:
        return line
    half = _LONGEST_EVIDENCE // 2 - 20
    return f"{line[:half]} [... whole in --format json ...] {line[-half:]}"


def _finding(finding: Finding, width: int) -> Iterator[str]:
    severity = finding.severity.value
    yield f"{_bold(severity, fg=_COLOURS[severity])} {_bold(finding.id)}"
    yield from _field("Problem", wording.sentence(finding.summary), width)
    yield from _field("Consequence", finding.consequence, width)
    if finding.blocks:
        yield from _field("Blocks", wording.blocked_ops(finding), width)
    # What does not affect this job is kept short. The other formats have the rest.
    brief = finding.severity is Severity.INFO
    gist = [line for line in finding.evidence if not line.startswith(("stage: ", "command: "))]
    for number, line in enumerate(gist[:3] if brief else finding.evidence):
        yield from _field("" if number else "Evidence", _abridged(line), width, dim=True)
    for number, remedy in enumerate(finding.remedies[: 2 if brief else None]):
        ending = ":" if remedy.commands else "."
        yield from _field("Or" if number else "Fix", f"{remedy.summary}{ending}", width)
        for command in remedy.commands:
            yield "      " + click.style(printable(command), fg="cyan")


def _lines(report: Report, width: int) -> Iterator[str]:
    word, sentence = wording.verdict(report)
    yield from _hanging(f"{_bold(word, fg=_COLOURS[word])}: ", sentence, width)
    yield from _environment(report, width)
    yield from _op_table(report, width)
    kept = [part.artefact for op in report.ops for part in op.parts if part.artefact]
    if kept and report.depth is Depth.BUILD:
        yield from ("", _bold("On disk"), *(f"  {printable(path)}" for path in kept))
    if report.findings:
        yield from ("", _bold("Findings"))
    for number, finding in enumerate(report.findings):
        yield from [""] if number else []
        yield from _finding(finding, width)


def render_text(report: Report, *, width: int = 80, colour: bool = False) -> str:
    text = "".join(f"{line.rstrip()}\n" for line in _lines(report, width))
    return text if colour else click.unstyle(text)
