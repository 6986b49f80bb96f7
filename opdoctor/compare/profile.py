"""Boils a report down to named values. Its data may be of any shape, since it was saved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from opdoctor.model import versions
from opdoctor.model.text import size

# What is unknown is left out. Keys may have a second part, as in `variables.CXX`.
Profile = dict[str, str | int]

NONE = "none"
UNLIMITED = 1 << 62
SIZES = ("shm", "memory", "memlock")


def _get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def rows(value: Any) -> list[Mapping[str, Any]]:
    return [row for row in value if isinstance(row, Mapping)] if isinstance(value, list) else []


def _words(value: Any) -> str | None:
    return " ".join(sorted(map(str, value))) or NONE if isinstance(value, list) else None


def shown(key: str, value: str | int) -> str:
    if isinstance(value, str):
        return value
    return "unlimited" if value >= UNLIMITED else size(value) if key in SIZES else str(value)


class _Facts:
    def __init__(self, report: Mapping[str, Any]) -> None:
        self._facts = report.get("facts")
        self.is_live = report.get("depth") != "log"

    def __call__(self, name: str, *keys: str) -> Any:
        return _get(self._facts, name, "value", *keys)

    def lacks(self, name: str) -> bool:
        return bool(_get(self._facts, name, "state") == "absent")

    def presence(self, name: str) -> str | None:
        return "missing" if self.lacks(name) else "present" if self(name) else None


def _software(fact: _Facts) -> Iterator[tuple[str, Any]]:
    for name in ("torch", "deepspeed"):
        version = fact(name, "version") or fact("packages", name)
        known = str(version).partition("+")[0] if versions.release(str(version)) else None
        yield name, NONE if fact.lacks(name) else known
        yield f"noise.{name} path", fact(name, "path") or None
    if fact("torch"):
        hip = fact("torch", "hip")
        yield "torch_cuda", fact("torch", "cuda") or (f"ROCm {hip}" if hip else "none (CPU)")
    if isinstance(abi := fact("torch", "cxx11_abi"), bool):
        yield "cxx11_abi", "yes" if abi else "no"
    if fact("deepspeed", "recorded_ops") or fact("deepspeed", "prebuilt_ops"):
        yield "prebuilt", _words(fact("deepspeed", "prebuilt_ops"))
    if torch := fact("deepspeed", "built_with_torch"):
        built_with = f"torch {torch}, CUDA {fact('deepspeed', 'built_with_cuda') or NONE}"
        yield (
            "built_with" if fact("deepspeed", "prebuilt_ops") else "noise.DeepSpeed's wheel",
            built_with,
        )
    yield "python", versions.major_minor(str(fact("python", "version"))) or None
    yield "noise.Python path", fact("python", "executable")
    packages = fact("packages") if isinstance(fact("packages"), Mapping) else {}
    for name in ("numpy", "pydantic", "setuptools", "triton", "transformers", "accelerate"):
        yield f"packages.{name}", packages.get(name, NONE if fact.is_live and packages else None)


def _toolchain(fact: _Facts) -> Iterator[tuple[str, Any]]:
    toolkit = next((kit for kit in rows(fact("toolkits")) if kit.get("selected")), {})
    yield (
        "nvcc",
        toolkit.get("version") or (NONE if fact("toolkits") or fact.lacks("toolkits") else None),
    )
    if fact.is_live and toolkit.get("version"):
        gaps = [_words(toolkit.get(key)) for key in ("missing_headers", "missing_libraries")]
        yield "toolkit_gaps", " ".join(gap for gap in gaps if gap and gap != NONE) or "nothing"
        yield "noise.Toolkit path", toolkit.get("home")
    compiler = fact("compiler") and f"{fact('compiler', 'family')} {fact('compiler', 'version')}"
    yield "compiler", NONE if fact.lacks("compiler") else compiler
    for name in ("ninja", "python_headers", "openmp", "libaio"):
        yield name, fact.presence(name)


def _machine(fact: _Facts) -> Iterator[tuple[str, Any]]:
    yield "accelerator", fact("accelerator", "name")
    if fact("nvidia"):
        gpus = [gpu for gpu in rows(fact("nvidia", "gpus")) if gpu.get("index") is not None]
        yield "gpu", ", ".join(sorted({str(gpu.get("name")) for gpu in gpus})) or NONE
        yield "gpu_count", len(gpus) if gpus and fact.is_live else None
        yield "driver", fact("nvidia", "driver")
    yield "cpu_features", _words(fact("cpu", "features")) if fact.is_live else None
    yield "noise.CPU", fact("cpu", "model") or None
    yield "shm", fact("shm", "total")
    yield "memory", fact("memory", "cgroup_limit") or fact("memory", "total")
    for name in ("memlock", "open_files") if fact("limits") else ():
        yield name, UNLIMITED if fact("limits", name) is None else fact("limits", name)
    yield "libc", fact("host", "libc")
    if fact.is_live and fact("host"):
        yield (
            "container",
            "Kubernetes"
            if fact("host", "kubernetes")
            else fact("host", "container") or "no container",
        )
        yield "noise.System", fact("host", "distribution")
        yield "noise.Kernel", fact("host", "kernel")
    if isinstance(variables := fact("environment"), Mapping):
        yield "variables", "known"
        yield from ((f"variables.{name}", value) for name, value in variables.items())


def profile_of(report: Mapping[str, Any]) -> Profile:
    fact = _Facts(report)
    profile: Profile = {}
    for key, value in (*_software(fact), *_toolchain(fact), *_machine(fact)):
        if type(value) is int:
            profile[key] = max(0, min(value, UNLIMITED))
        elif isinstance(value, str):
            profile[key] = value
    if not fact.is_live and any(
        f.get("id") == "libaio-missing" for f in rows(report.get("findings"))
    ):
        profile["libaio"] = "missing"
    elif not fact.is_live and any(op.get("name") == "async_io" for op in rows(report.get("ops"))):
        profile["libaio"] = "present"
    return profile
