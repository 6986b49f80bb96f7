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
_WIDEST_NAME = 26
_PROVIDER_TITLES = {"bundled": "Bundled ops", "deepspeed": "DeepSpeed's ops", "package": "Packages"}
_BUILD_ROWS = ("Python", "torch", "DeepSpeed", "C++ compiler", "Accelerator", "Target archs")
_VERDICT_STYLES = {
    "OK": "bold green",
    "LIKELY": "bold green",
    "UNPROVEN": "bold yellow",
    "FAIL": "bold red",
}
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
    """One block per provider, since a column for it would not fit in 80."""
    lines = list(wording.op_lines(report))
    names = [("    " if line.is_part else "  ") + printable(line.name) for line in lines]
    name_width = min(_WIDEST_NAME, max(map(len, (*names, *_PROVIDER_TITLES.values())))) + 2
    provider = None
    for name, line in zip(names, lines, strict=True):
        if line.provider and line.provider != provider:
            provider = line.provider
            title = _PROVIDER_TITLES[provider].ljust(name_width)
            yield Text()
            yield Text.assemble((title, "bold"), ("installed  compatible  how far it got", "dim"))
        if len(name) > _WIDEST_NAME:
            yield Text(name)
            name = ""
        compatible = (line.compatible.ljust(12), _COMPATIBLE_STYLES[line.compatible])
        cells = Text.assemble(name.ljust(name_width), line.installed.ljust(11), compatible)
        yield from _hanging(cells, line.progress, width)
    if any(op.needed for op in report.ops):
        yield Text(f"  {wording.NEEDED_MARK} needed: only a fault in these is an error", "dim")


def _finding(finding: Finding, width: int) -> Iterator[Text]:
    severity = (finding.severity.value, _SEVERITY_STYLES[finding.severity])
    yield Text.assemble(severity, " ", (finding.id, "bold"))
    yield from _field("Problem", wording.sentence(finding.summary), width)
    yield from _field("Consequence", finding.consequence, width)
    if finding.blocks:
        yield from _field("Blocks", wording.blocked_ops(finding), width)
    # What does not affect this job is kept short. The other formats have the rest.
    brief = finding.severity is Severity.INFO
    gist = [line for line in finding.evidence if not line.startswith(("stage: ", "command: "))]
    for number, line in enumerate(gist[:3] if brief else finding.evidence):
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
