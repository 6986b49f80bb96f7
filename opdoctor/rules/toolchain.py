"""Rules about the host compiler and what it builds against."""

from collections.abc import Iterator

from opdoctor.knowledge import torch_releases
from opdoctor.logs.causes import cause_of
from opdoctor.model import versions
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts
from opdoctor.model.request import Request
from opdoctor.model.trial import Requirement
from opdoctor.rules.need import severity_for_torch_builds


def _stops_torch_builds(facts: Facts, request: Request, cause: str, summary: str) -> Diagnosis:
    severity = severity_for_torch_builds(facts, request)
    return Diagnosis(cause, summary, requires=(Requirement.TORCH_BUILD,), otherwise=severity)


def compiler(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    found, torch = facts.compiler.value, facts.torch.value
    if facts.compiler.is_absent:
        summary = f"There is no usable C++ compiler: {facts.compiler.source}"
        yield Diagnosis("compiler-missing", summary, requires=(Requirement.COMPILER,))
    if found and facts.compiler_works.is_absent:
        complaint = facts.compiler_works.source
        cause = cause_of(complaint, "compiler-missing")
        summary = f"{found.path} cannot build even a trivial library"
        yield Diagnosis(cause, summary, (complaint,), requires=(Requirement.COMPILER,))
    if found and torch and found.family == "gcc":
        oldest = torch_releases.oldest_gcc(torch.version)
        if oldest and versions.within(found.version, before=str(oldest)):
            summary = f"torch {torch.version} needs gcc {oldest} or newer; {found.path} is {found}"
            yield _stops_torch_builds(facts, request, "host-compiler-too-old", summary)


def libraries(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if facts.openmp.is_absent:
        summary = f"{facts.compiler.value} cannot build with OpenMP"
        yield Diagnosis(
            "openmp-missing", summary, (facts.openmp.source,), requires=(Requirement.OPENMP,)
        )
    if facts.libaio.is_absent:
        summary = "A test program does not build against libaio"
        yield Diagnosis(
            "libaio-missing", summary, (facts.libaio.source,), requires=(Requirement.LIBAIO,)
        )


def torch_build_tools(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if facts.ninja.is_absent:
        yield _stops_torch_builds(facts, request, "ninja-missing", facts.ninja.source)
    if facts.python_headers.is_absent:
        summary = f"Python's headers are missing: {facts.python_headers.source}"
        yield _stops_torch_builds(facts, request, "python-headers-missing", summary)


RULES = (compiler, libraries, torch_build_tools)
