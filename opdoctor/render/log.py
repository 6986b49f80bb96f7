"""What a log shows, for a terminal."""

from collections.abc import Iterator

from opdoctor.model.facts import Facts
from opdoctor.model.log import LogSummary
from opdoctor.model.report import Report, Severity
from opdoctor.model.text import counted, size
from opdoctor.providers.registry import built_in_registry
from opdoctor.render.layout import coloured, field, hanging, joined, section
from opdoctor.render.text import consequence_lines, finding_lines
from opdoctor.render.wording import Headline


def _sentence(report: Report, log: LogSummary) -> str:
    faults = [finding for finding in report.findings if finding.severity is not Severity.INFO]
    if log.own_error:
        return "the job's error is no environment fault that opdoctor knows"
    if not faults:
        return "nothing in this log is an environment fault that opdoctor knows"
    first, candidates = faults[0], sum(finding.candidate is not None for finding in faults)
    if first.candidate and candidates > 1:
        likeliest = f"{first.id} is the likeliest of {counted(candidates, 'candidate')}"
        return f"the log cannot decide; {likeliest}"
    apart = next((f.id for f in faults[1:] if f.candidate == 1), None)
    ending = f". That does not explain how the log ends, which may be {apart}" if apart else ""
    return f"{first.summary} ({first.id}){ending}"


def headline(report: Report, log: LogSummary) -> Headline:
    return Headline(report.verdict, _sentence(report, log))


def stated_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    torch, toolkit, nvidia = facts.torch.value, facts.toolkit, facts.nvidia.value
    packages = facts.packages.value or {}
    build = None
    if torch:
        build = (
            f"for CUDA {torch.cuda}" if torch.cuda else "for ROCm" if torch.hip else "without CUDA"
        )
    rows = {
        "Python": facts.python.value and facts.python.value.version,
        "torch": " ".join(filter(None, (packages.get("torch"), build))),
        **{provider.title: packages.get(provider.name) for provider in built_in_registry()},
        "nvcc": "not found" if facts.toolkits.is_absent else toolkit and toolkit.version,
        "C++ compiler": facts.compiler.value,
        "GPU": nvidia and nvidia.gpus[0].name,
        "Driver": nvidia and nvidia.driver,
        "Accelerator": facts.accelerator.value and facts.accelerator.value.name,
        "/dev/shm": facts.shm.value and size(facts.shm.value.total),
    }
    return ((label, str(value)) for label, value in rows.items() if value)


def _lines(report: Report, log: LogSummary, width: int) -> Iterator[str]:
    word, sentence = headline(report, log)
    with_files = len(log.files) > 1
    yield from hanging(f"{coloured(word)}: ", sentence, width)
    if log.own_error:
        cited = f"{log.own_error.place(with_file=with_files)}: {log.own_error.text}"
        yield from field("First error", cited, width)
    yield from consequence_lines("Ending", log.endings, width, with_files=with_files)
    for note in log.notes:
        yield from field("Note", note, width)
    for finding in report.findings:
        yield ""
        yield from finding_lines(finding, width, with_files=with_files)
    if rows := list(stated_rows(report.facts)):
        yield from section("From the log", rows, width)


def render_log(report: Report, *, width: int = 80, colour: bool = False) -> str:
    assert report.log
    return joined(_lines(report, report.log, width), colour=colour)
