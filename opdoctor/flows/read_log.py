"""The flow of `explain`: from pasted logs to a report on the machine that wrote them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdoctor.knowledge.catalogue import causes
from opdoctor.logs.facts import facts_of, op_rows
from opdoctor.logs.reading import Reading, read_logs
from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding, Kind, Report
from opdoctor.model.request import Depth, Request
from opdoctor.remedies.advice import remedies_for
from opdoctor.remedies.from_logs import with_defaults
from opdoctor.remedies.shell import words
from opdoctor.remedies.situation import Situation
from opdoctor.rules.log.findings import judge_log
from opdoctor.rules.log.stated import from_facts
from opdoctor.version import VERSION

_OKAY_PROVES_NOTHING = "ds_report says [OKAY] without compiling anything."


def _confirming_command(finding: Finding) -> str:
    name, *options = causes()[finding.id].confirm.split()
    provider, ops = finding.details.get("provider"), finding.details.get("ops", "").split()
    if provider == "package" and ops:
        return words("opdoctor", "report", "--package", ops[0])
    takes_op = name == "check" and not {"--op", "--config"} & set(options)
    return words("opdoctor", name, *(["--op", ops[0]] if ops and takes_op else []), *options)


def _completed(finding: Finding, facts: Facts, *, with_files: bool) -> Finding:
    cited = (f"{line.place(with_file=with_files)}: {line.text}" for line in finding.lines)
    finding = replace(finding, evidence=tuple(cited), confirm=_confirming_command(finding))
    remedies = remedies_for(Situation(with_defaults(facts), Request(Depth.LOG), finding))
    return replace(
        finding, remedies=tuple(sorted(remedies, key=lambda r: list(Kind).index(r.kind)))
    )


def report_on(reading: Reading) -> Report:
    facts = facts_of(reading)
    ops, stated = from_facts(facts, reading)
    findings, summary = judge_log(reading, stated)
    completed = tuple(_completed(f, facts, with_files=len(reading.files) > 1) for f in findings)
    ids = {finding.id for finding in completed}
    ops = tuple(replace(op, findings=tuple(c for c in op.findings if c in ids)) for op in ops)
    vouched_for = {name for name, (_, is_okay) in op_rows(reading).items() if is_okay}
    if any(op.compatible is False and op.findings and op.name in vouched_for for op in ops):
        summary = replace(summary, notes=(*summary.notes, _OKAY_PROVES_NOTHING))
    summary = replace(summary, names=tuple(dict.fromkeys(reading.names)))
    return Report(VERSION, Depth.LOG, facts, ops, completed, log=summary)


def explain(paths: Sequence[str]) -> Report:
    """Raises InputError."""
    return report_on(read_logs(paths))
