"""Rules about nvcc and its agreement with torch, the host compiler and the target GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from opdoctor.cuda import tables
from opdoctor.model import versions
from opdoctor.model.arch import Arch
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import ArchOrigin, Facts, Toolkit
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.text import listed
from opdoctor.model.trial import Requirement, Stage


def _working_toolkit(facts: Facts) -> Toolkit | None:
    """Gives torch's toolkit, if its nvcc runs and the job uses CUDA."""
    toolkit = facts.toolkit
    return toolkit if facts.on_cuda and toolkit and toolkit.version else None


def _where(toolkit: Toolkit) -> str:
    return f"torch would use {toolkit.home} ({toolkit.found_via})"


def _risk_to_torch_builds(
    facts: Facts, cause: str, summary: str, *evidence: str, **details: str
) -> Diagnosis:
    """Warns of what may stop torch's builds, although the bundled ops can pass."""
    has_cuda_torch = facts.torch.value is not None and facts.torch.value.cuda is not None
    return Diagnosis(
        cause,
        summary,
        evidence,
        details,
        requires=(Requirement.TORCH_CUDA_BUILD,),
        certain=False,
        if_needed=Severity.WARNING,
        otherwise=Severity.WARNING if has_cuda_torch else Severity.INFO,
    )


def nvcc(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if not facts.on_cuda or _working_toolkit(facts):
        return
    toolkit = facts.toolkit
    if toolkit:
        summary = f"There is no usable CUDA toolkit: {toolkit.problem}"
        yield Diagnosis(
            "cuda-home-missing", summary, (_where(toolkit),), requires=(Requirement.NVCC,)
        )
    elif facts.toolkits.value or facts.toolkits.is_absent:
        summary = (
            "torch would find no CUDA toolkit: CUDA_HOME is not set, nvcc is not on PATH, "
            "and there is no /usr/local/cuda"
        )
        yield Diagnosis("cuda-home-missing", summary, requires=(Requirement.NVCC,))


def host_compiler(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    toolkit, host = _working_toolkit(facts), facts.nvcc_host_compiler
    if toolkit is None or (facts.host.value and facts.host.value.system != "Linux"):
        return
    if host.is_absent:
        summary = f"nvcc has no host compiler: {host.source}"
        yield Diagnosis(
            "compiler-missing", summary, details={"for": "nvcc"}, requires=(Requirement.NVCC,)
        )
    flags = (facts.variable(f"NVCC_{end}_FLAGS") or "" for end in ("PREPEND", "APPEND"))
    waived = "-allow-unsupported-compiler" in " ".join(flags)
    if host.value and not toolkit.accepts(host.value) and not waived:
        limit = toolkit.max_gcc if host.value.family == "gcc" else toolkit.max_clang
        summary = (
            f"nvcc {toolkit.version} accepts {host.value.family} up to {limit}, "
            f"but {host.value.path} ({host.source}) is {host.value}"
        )
        yield Diagnosis("host-compiler-too-new", summary, requires=(Requirement.NVCC,))


def agreement_with_torch(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    toolkit, torch = _working_toolkit(facts), facts.torch.value
    if not (toolkit and toolkit.version and torch and torch.cuda):
        return
    summary = f"nvcc is CUDA {toolkit.version}, but torch {torch.version} is for CUDA {torch.cuda}"
    if versions.major(toolkit.version) != versions.major(torch.cuda):
        # Some builds go through, with two CUDA runtimes in one process. Only a run clears them.
        risk = _risk_to_torch_builds(facts, "cuda-version-mismatch", summary, _where(toolkit))
        yield replace(risk, stage=Stage.RAN)


def wholeness(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    toolkit = _working_toolkit(facts)
    if toolkit is None:
        return
    evidence = [_where(toolkit)]
    if toolkit.root != toolkit.home:
        evidence.append(f"{toolkit.nvcc} only stands in for the nvcc in {toolkit.root}")
    if toolkit.missing_headers:
        summary = f"The CUDA toolkit lacks {listed(toolkit.missing_headers)}, which torch includes"
        yield _risk_to_torch_builds(facts, "cuda-header-missing", summary, *evidence)
    for library in toolkit.missing_libraries:
        summary = f"There is no {library} where torch tells the linker to look"
        name = library.removeprefix("lib").removesuffix(".so")
        yield _risk_to_torch_builds(
            facts, "cuda-library-missing", summary, *evidence, link_name=name
        )


def _why_torch_refuses_the_list(facts: Facts) -> str | None:
    text, torch = facts.variable("TORCH_CUDA_ARCH_LIST") or "", facts.torch.value
    try:
        tables.parse_arch_list(text, as_torch=True)
    except ValueError as error:
        return str(error)
    # A name such as Blackwell stands for other numbers in each release, so only numbers count.
    numbers = filter(None, map(Arch.parse, text.replace(";", " ").split()))
    refused = [a for a in numbers if not tables.torch_takes(a, torch.jit_archs if torch else None)]
    return f"its list of architectures does not have {listed(refused)}" if refused else None


def architectures(facts: Facts, request: Request) -> Iterator[Diagnosis]:
    toolkit, target = _working_toolkit(facts), facts.target_archs.value
    reads_the_list = (Requirement.ARCH_LIST,)
    if facts.on_cuda and facts.target_archs.is_absent:
        yield Diagnosis("arch-list-missing", facts.target_archs.source, requires=reads_the_list)
    if toolkit is None or target is None:
        return
    if target.origin is ArchOrigin.VARIABLE and (problem := _why_torch_refuses_the_list(facts)):
        summary = f"torch cannot read TORCH_CUDA_ARCH_LIST: {problem}"
        yield _risk_to_torch_builds(facts, "arch-list-missing", summary)
    if not toolkit.archs:
        return

    knows = f"nvcc {toolkit.version} compiles for {', '.join(map(str, toolkit.archs))}"
    if refused := [arch for arch in target.archs if arch.base not in toolkit.archs]:
        origin = target.origin.value
        summary = f"nvcc {toolkit.version} cannot compile for {listed(refused)} (from {origin})"
        yield Diagnosis("arch-unsupported-by-nvcc", summary, (knows,), requires=reads_the_list)
    elif target.origin is ArchOrigin.GPUS and facts.nvidia.value:
        newer = [gpu for gpu in facts.nvidia.value.capabilities if gpu not in toolkit.archs]
        if newer:
            summary = f"nvcc {toolkit.version} is older than this GPU (capability {listed(newer)})"
            yield _risk_to_torch_builds(facts, "arch-unsupported-by-nvcc", summary, knows)


RULES = (nvcc, host_compiler, agreement_with_torch, wholeness, architectures)
