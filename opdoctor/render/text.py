"""The report for a terminal. Prose is wrapped; commands never are, so they can be copied whole."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from opdoctor.model.report import Finding, Report, Severity
from opdoctor.model.request import Depth
from opdoctor.render import wording
from opdoctor.render.environment import environment_rows
from opdoctor.render.printable import printable

_LABEL_WIDTH = 13
_BUILD_ROWS = ("Python", "torch", "C++ compiler", "Accelerator", "Target archs")
_VERDICT_STYLES = {"OK": "bold green", "UNPROVEN": "bold yellow", "FAIL": "bold red"}
_SEVERITY_STYLES = {
    Severity.ERROR: "bold red",
    Severity.WARNING: "bold yellow",
    Severity.INFO: "bold blue",
}
_COMPATIBLE_STYLES = {"yes": "green", "no": "red", "likely": "yellow", "untested": "dim"}


def _hanging(prefix: Text, body: str, width: int, style: str = "") -> Iterator[Text]:
    room = max(20, width - len(prefix))
    lines = textwrap.wrap(printable(body), room, break_on_hyphens=False) or [""]
    for number, line in enumerate(lines):
        yield Text.assemble(prefix if number == 0 else " " * len(prefix), (line, style))


def _field(label: str, body: str, width: int, style: str = "") -> Iterator[Text]:
    return _hanging(Text.assemble((f"  {label:<{_LABEL_WIDTH}} ", "dim")), body, width, style)


def _heading(title: str) -> Iterator[Text]:
    yield Text()
    yield Text(title, "bold")


def _environment(report: Report, width: int) -> Iterator[Text]:
    rows = list(environment_rows(report.facts))
    if report.depth is Depth.BUILD:
        yield from _heading("Built with")
        rows = [row for row in rows if row[0] in _BUILD_ROWS]
    else:
        yield from _heading(f"Environment (opdoctor {report.opdoctor_version})")
    for number, (label, value) in enumerate(rows):
        repeated = number > 0 and rows[number - 1][0] == label
        yield from _field("" if repeated else label, value, width)


def _op_table(report: Report, width: int) -> Iterator[Text]:
    rows = [
        [("  " if line.is_part else "") + printable(line.name), *line[1:5]]
        for line in wording.op_lines(report)
    ]
    header = list(wording.OP_COLUMNS)
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(4)]
    for row in (header, *rows):
        style = "dim" if row is header else ""
        styles = (style, style, style, style or _COMPATIBLE_STYLES[row[3]])
        cells = (
            Text.assemble((cell, cell_style), " " * (cell_width - len(cell) + 2))
            for cell, cell_style, cell_width in zip(row, styles, widths, strict=False)
        )
        yield from _hanging(Text.assemble("  ", *cells), row[4], width, style)
    if any(op.needed for op in report.ops):
        yield Text(f"  {wording.NEEDED_MARK} needed: only a fault in these is an error", "dim")


def _finding(finding: Finding, width: int) -> Iterator[Text]:
    severity = (finding.severity.value, _SEVERITY_STYLES[finding.severity])
    yield Text.assemble(severity, " ", (finding.id, "bold"))
    yield from _field("Problem", wording.sentence(finding.summary), width)
    yield from _field("Consequence", finding.consequence, width)
    if finding.blocks:
        yield from _field("Blocks", wording.blocked_ops(finding), width)
    # What does not affect this job gets its first fix and no evidence. JSON has the rest.
    brief = finding.severity is Severity.INFO
    for number, line in enumerate(() if brief else finding.evidence):
        yield from _field("" if number else "Evidence", line, width, "dim")
    for number, remedy in enumerate(finding.remedies[: 2 if brief else None]):
        ending = ":" if remedy.commands else "."
        yield from _field("Or" if number else "Fix", f"{remedy.summary}{ending}", width)
        for command in remedy.commands:
            yield Text.assemble("      ", (printable(command), "cyan"))


def _lines(report: Report, width: int) -> Iterator[Text]:
    word, sentence = wording.verdict(report)
    yield from _hanging(Text.assemble((word, _VERDICT_STYLES[word]), ": "), sentence, width)

    yield from _environment(report, width)
    yield from _heading("Ops")
    yield from _op_table(report, width)
    kept = [part.artefact for op in report.ops for part in op.parts if part.artefact]
    if kept and report.depth is Depth.BUILD:
        yield from _heading("Kept")
        yield from (Text(f"  {printable(path)}") for path in kept)

    if report.findings:
        yield from _heading("Findings")
    for number, finding in enumerate(report.findings):
        if number:
            yield Text()
        yield from _finding(finding, width)


def render_text(report: Report, *, width: int = 80, colour: bool = False) -> str:
    lines = list(_lines(report, width))
    for line in lines:
        line.rstrip()
    if not colour:
        return "".join(f"{line.plain}\n" for line in lines)
    buffer = io.StringIO()
    console = Console(file=buffer, force_terminal=True, color_system="standard", soft_wrap=True)
    console.print(*lines, sep="\n")
    return buffer.getvalue()
