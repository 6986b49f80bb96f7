"""Values for remedies that rebuild or unlock the ops that a finding concerns."""

from __future__ import annotations

import os

from opdoctor.model.arch import arch_list
from opdoctor.model.facts import ArchOrigin
from opdoctor.providers.deepspeed import releases
from opdoctor.remedies.shell import Words, quote, words
from opdoctor.remedies.situation import Situation, Value

# Only DeepSpeed's and torch's own dependencies. A guess from a module's name could install
# a stranger's package.
_NAMED_LIKE_THEIR_MODULE = ("einops", "hjson", "msgpack", "ninja", "numpy", "psutil", "pydantic")
_PACKAGE_OF_MODULE = {
    **{name: name for name in (*_NAMED_LIKE_THEIR_MODULE, "packaging", "setuptools", "tqdm")},
    "cpuinfo": "py-cpuinfo",
    "distutils": "setuptools",
    "pkg_resources": "setuptools<81",
    "pynvml": "nvidia-ml-py",
}


def _ops(here: Situation) -> list[str]:
    return here.finding.details.get("ops", "").split()


def op_options(here: Situation) -> str:
    return words(*(word for op in _ops(here) for word in ("--op", op)))


def missing_package(here: Situation) -> str | None:
    module = here.finding.details.get("module", "")
    is_missing = any(f"No module named '{module}'" in line for line in here.finding.evidence)
    return _PACKAGE_OF_MODULE.get(module) if is_missing else None


def op_cache_folders(here: Situation) -> str | None:
    root = here.facts.extension_cache.value
    return words(*(os.path.join(root.path, op) for op in _ops(here))) if root else None


def stale_locks(here: Situation) -> str | None:
    folders = [v for name, v in here.finding.details.items() if name.startswith("locked:")]
    return words(*(os.path.join(folder, "lock") for folder in sorted(folders))) or None


def deepspeed_version(here: Situation) -> str | None:
    deepspeed = here.facts.deepspeed.value
    version = deepspeed.version.partition("+")[0] if deepspeed else ""
    return version if version[:1].isdigit() else None


def build_variables(here: Situation) -> str | None:
    return words(*(f"{releases.build_variable(op)}=1" for op in _ops(here))) or None


def accelerator_variable(here: Situation) -> str:
    """An installer on a node with no GPU would otherwise build for the CPU."""
    chosen, version = here.facts.accelerator.value, deepspeed_version(here) or ""
    name = chosen and ("cuda" if chosen.name == "rocm" else chosen.name)
    if not name or (name == "cuda" and releases.refuses_cuda_by_name(version)):
        return Words("")
    return Words(f"DS_ACCELERATOR={quote(name)} ")


def _known_archs(here: Situation) -> str | None:
    target = here.facts.target_archs.value
    return arch_list(target.archs) if target and target.origin is not ArchOrigin.DEFAULT else None


def likely_archs(here: Situation) -> str:
    return _known_archs(here) or "8.0;9.0"


def arch_variable(here: Situation) -> str:
    archs = _known_archs(here)
    return Words(f"TORCH_CUDA_ARCH_LIST={quote(archs)} " if archs else "")


VALUES: tuple[Value, ...] = (
    *(op_options, missing_package, op_cache_folders, stale_locks, build_variables, likely_archs),
    *(accelerator_variable, arch_variable),
)
