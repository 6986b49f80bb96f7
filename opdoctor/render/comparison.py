"""The differences between two machines, in each format."""

import dataclasses
import json
from collections.abc import Iterator

from opdoctor.model.comparison import Comparison
from opdoctor.model.report import SCHEMA_VERSION
from opdoctor.model.text import counted, listed
from opdoctor.render import markdown
from opdoctor.render.layout import bold, coloured, field, hanging, joined
from opdoctor.render.printable import printable
from opdoctor.render.redaction import redacted_tree
from opdoctor.render.wording import Headline


def _headline(comparison: Comparison) -> Headline:
    telling = [difference for difference in comparison.differences if difference.reason]
    if not telling and not comparison.compared:
        return Headline(comparison.verdict, "nothing was compared: no value is in both reports")
    if not telling:
        values = counted(comparison.compared, "value")
        return Headline(comparison.verdict, f"no difference that can matter, in {values} compared")
    first = telling[0]
    values = (
        "" if first.key.startswith("findings.") else f", {first.working} against {first.failing}"
    )
    return Headline(comparison.verdict, f"the likeliest culprit is {first.label}{values}")


def _remarks(comparison: Comparison) -> Iterator[str]:
    if comparison.hidden:
        yield f"Hidden as noise: {counted(comparison.hidden, 'difference')}. --all shows them."
    if comparison.one_sided:
        yield f"Not compared, since only one report has them: {listed(comparison.one_sided)}."


def _text_lines(comparison: Comparison, width: int) -> Iterator[str]:
    word, sentence = _headline(comparison)
    yield from hanging(f"{coloured(word)}: ", sentence, width)
    for number, difference in enumerate(comparison.differences, 1):
        title = (
            f"{number}. {difference.label}" if difference.reason else f"noise: {difference.label}"
        )
        yield from ("", bold(printable(title)))
        yield from field("Working", difference.working, width)
        yield from field("Failing", difference.failing, width)
        if difference.reason:
            yield from field("Why", difference.reason, width)
    for number, remark in enumerate(_remarks(comparison)):
        yield from [] if number else [""]
        yield from hanging("", remark, width, faint=True)


def _markdown_lines(comparison: Comparison) -> Iterator[str]:
    word, sentence = _headline(comparison)
    yield f"**{word}:** {markdown.escaped(sentence)}"
    rows = [(d.label, d.working, d.failing, d.reason or "noise") for d in comparison.differences]
    if rows:
        yield from markdown.table(("what", "working", "failing", "why it can matter"), rows)
    for remark in _remarks(comparison):
        yield from ("", markdown.escaped(remark))


def render_comparison(
    comparison: Comparison,
    format_name: str,
    redact: bool | None,
    *,
    width: int = 80,
    colour: bool = False,
) -> str:
    names = format_name == "markdown" if redact is None else redact
    safe = redacted_tree(comparison, {d.key for d in comparison.differences}, names=names)
    if format_name == "json":
        document = {"schema_version": SCHEMA_VERSION, "verdict": safe.verdict}
        return json.dumps(document | dataclasses.asdict(safe), indent=2) + "\n"
    if format_name == "markdown":
        return "".join(f"{line}\n" for line in _markdown_lines(safe))
    return joined(_text_lines(safe, width), colour=colour)
