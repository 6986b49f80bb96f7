"""Runs the rules of a live report on the facts that a log states."""

from __future__ import annotations

from dataclasses import replace

from opdoctor.logs.facts import op_rows
from opdoctor.logs.reading import Reading
from opdoctor.model.facts import Facts
from opdoctor.model.report import Finding, Op, Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import Observations
from opdoctor.providers.deepspeed.job.ops import usual_ops
from opdoctor.providers.deepspeed.listing import untried
from opdoctor.providers.deepspeed.releases import is_placeholder
from opdoctor.rules.findings import judge

_NO_NVCC = "ds_report finds no nvcc, so no CUDA op can be built"
# The log's values that show each cause.
_SHOWN_BY = {
    "cuda-version-mismatch": ("torch_cuda", "nvcc"),
    "cuda-home-missing": ("nvcc",),
    "driver-too-old": ("torch_cuda", "nvcc", "driver", "driver_cuda"),
    "host-compiler-too-new": ("nvcc", "gcc"),
    "host-compiler-too-old": ("torch", "gcc"),
    "kernel-arch-mismatch": ("capability", "torch_archs"),
    "ninja-missing": ("ninja",),
    "shm-too-small": ("shm",),
    "torch-abi-mismatch": ("torch", "built_with_torch"),
    "torch-cpu-only": ("torch", "gpu", "accelerator"),
}


def from_facts(facts: Facts, reading: Reading) -> tuple[tuple[Op, ...], list[Finding]]:
    """An error here is a fault that would stop the usual ops. It may not be why this job ended."""
    listed = [name for name in op_rows(reading) if not is_placeholder(name)]
    trials = tuple(
        untried(facts, name, "not tried") for name in dict.fromkeys([*listed, *usual_ops(facts)])
    )
    ops, findings = judge(facts, Request(), Observations(trials))
    stopping = {cause for op in ops if op.needed for cause in op.findings} | {"torch-cpu-only"}
    faults = []
    for finding in (f for f in findings if f.severity is not Severity.INFO and f.id in _SHOWN_BY):
        lines = {line for name in _SHOWN_BY[finding.id] for _, line in reading.found(name)[:1]}
        fault = replace(
            finding,
            severity=Severity.ERROR if finding.id in stopping else finding.severity,
            summary=_NO_NVCC if finding.id == "cuda-home-missing" else finding.summary,
            lines=tuple(sorted(lines, key=reading.place)),
            blocks=tuple(op for op in finding.blocks if op.partition("/")[2] in listed),
        )
        faults.append(fault)
    return tuple(op for op in ops if op.name in listed), faults
