"""Picks, of what the live rules predict from a log's facts, the faults that the log can show."""

from collections.abc import Container, Sequence
from dataclasses import replace

from opdoctor.logs.reading import Reading
from opdoctor.model.report import Finding, Op, Severity


def stated_faults(
    ops: Sequence[Op], findings: Sequence[Finding], reading: Reading, listed: Container[str]
) -> list[Finding]:
    """Gives each its lines. An error would stop the usual ops, but may not have ended this job."""
    stopping = {cause for op in ops if op.needed for cause in op.findings} | {"torch-cpu-only"}
    faults = []
    for finding in (f for f in findings if f.severity is not Severity.INFO):
        shown_by = reading.catalogue.causes[finding.id].shown_by
        lines = {line for name in shown_by for _, line in reading.found(name)[:1]}
        no_nvcc = "ds_report finds no nvcc, so no CUDA op can be built"
        fault = replace(
            finding,
            severity=Severity.ERROR if finding.id in stopping else finding.severity,
            summary=no_nvcc if finding.id == "cuda-home-missing" else finding.summary,
            lines=tuple(sorted(lines, key=reading.place)),
            blocks=tuple(op for op in finding.blocks if op.partition("/")[2] in listed),
        )
        faults += [fault] if shown_by else []
    return faults
