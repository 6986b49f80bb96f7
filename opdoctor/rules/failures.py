"""Names the cause of a failure that was observed."""

from __future__ import annotations

import shlex
from dataclasses import replace

from opdoctor.knowledge.catalogue import causes
from opdoctor.logs.excerpt import brief, crash_lines, telling_lines
from opdoctor.logs.signatures import sightings
from opdoctor.model.trial import Failure, FailureKind, Step
from opdoctor.rules.diagnosis import Diagnosis

# The causes that only restate the symptom. A rule that knows more takes their place.
GENERIC_CAUSES = frozenset(
    {"op-build-failed", "op-load-failed", "op-run-failed", "op-requirement-missing"}
)

_BY_SIGNAL = {"SIGSEGV": "op-segfault", "SIGILL": "illegal-instruction", "SIGBUS": "op-bus-error"}
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU")
_DURING = {
    Step.START: "while its worker started",
    Step.IMPORT: "on import",
    Step.PREFLIGHT: "in preflight",
    Step.COMPILE: "while compiling",
    Step.LINK: "while linking",
    Step.LOAD: "while loading",
    Step.RUN: "while running",
    Step.COMPARE: "while its result was checked",
    Step.EXIT: "as the process exited",
    Step.KEEP: "while being saved",
}


def _by_step(step: Step) -> str:
    if step is Step.KEEP:
        return "cache-not-writable"
    if step.is_build:
        return "op-build-failed"
    return "op-load-failed" if step in (Step.START, Step.IMPORT, Step.LOAD) else "op-run-failed"


def _by_signal(failure: Failure) -> str:
    if failure.signal == "SIGKILL" and failure.step.is_build:
        return "build-out-of-memory"
    if failure.signal == "SIGKILL" and failure.out_of_memory:
        return "host-out-of-memory"
    if failure.signal in _SENT_FROM_OUTSIDE:
        return "op-killed"
    if failure.step.is_build:  # the compiler crashed, not the op
        return "op-build-failed"
    return _BY_SIGNAL.get(failure.signal or "", _by_step(failure.step))


def _context(failure: Failure) -> list[str]:
    stage = f"stage: {failure.step.value}" + (f" ({failure.activity})" if failure.activity else "")
    return [stage, f"command: {shlex.join(failure.command)}"] if failure.command else [stage]


def _diagnose(subject: str, failure: Failure) -> Diagnosis:
    during, context = _DURING[failure.step], _context(failure)
    details = {"step": failure.step.value, "subject": subject}
    if failure.ending is FailureKind.WRONG_RESULT:
        lines = telling_lines(failure.output, from_compiler=False)[-1:]
        summary = f"{subject} ran and gave wrong numbers"
        return Diagnosis("op-wrong-result", summary, (*lines, *context), details)
    if failure.ending is FailureKind.TIMEOUT:
        lines = telling_lines(failure.output, from_compiler=False)
        summary = f"{subject} hung {during}, and was stopped after {failure.seconds:g} s"
        details["seconds"] = f"{failure.seconds:g}"
        return Diagnosis("op-hang", summary, (*lines, *context), details)

    # An abort comes with a message. After any other signal, what was printed is beside the point.
    seen = sightings(failure.output) if failure.signal in (None, "SIGABRT") else []
    if seen:
        cause = seen[0].cause
        summary = f"{causes()[cause].title}: {subject} failed {during}"
        evidence = (brief(seen[0].line), *context)
        return Diagnosis(cause, summary, evidence, {**details, **seen[0].details})
    if failure.signal:
        victim = f"The compiler of {subject}" if failure.step.is_build else subject
        summary = f"{victim} was killed by {failure.signal} {during}"
        evidence = (*context, *crash_lines(failure.output))
        return Diagnosis(_by_signal(failure), summary, evidence, details)
    lines = telling_lines(failure.output, from_compiler=failure.step.is_build)
    return Diagnosis(
        _by_step(failure.step), f"{subject} failed {during}", (*lines, *context), details
    )


def diagnose(subject: str, failure: Failure) -> Diagnosis:
    return replace(_diagnose(subject, failure), observed=True)
