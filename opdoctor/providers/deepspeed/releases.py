"""Look-ups in releases.toml."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from opdoctor.model import versions
from opdoctor.model.facts import Facts
from opdoctor.model.released import ACCELERATORS
from opdoctor.toml_files import read

ACCELERATOR_NAMES = [name for name in ACCELERATORS if name != "rocm"]  # which it calls cuda

_FILE = Path(__file__).with_suffix(".toml")


def _table(name: str) -> Any:
    return read(_FILE)[name]


def is_too_old(version: str) -> bool:
    # A source checkout calls itself 0.0.0.
    return versions.within(version, "0.1", _table("oldest_supported"))


def jit_ignores_arch_list(version: str) -> bool:
    return versions.within(version, "0.1", _table("jit_honours_arch_list_since"))


def refuses_cuda_by_name(facts: Facts) -> bool:
    version = facts.deepspeed.value.version if facts.deepspeed.value else ""
    return versions.within(version, **_table("refuses_cuda_by_name"))


def variables_for(accelerator: str | None, facts: Facts) -> dict[str, str]:
    """The variables that make the installed release use this accelerator."""
    name = "cuda" if accelerator == "rocm" else accelerator
    is_refused = name == "cuda" and refuses_cuda_by_name(facts)
    return {"DS_ACCELERATOR": name} if name and not is_refused else {}


def host_op_patterns() -> list[str]:
    return list(_table("host_ops"))


def is_known_op(op: str) -> bool:
    return op in _table("known_ops")


def is_placeholder(op: str) -> bool:
    return op in _table("placeholder_ops")


def runs_on_host(op: str) -> bool:
    return any(fnmatch(op, pattern) for pattern in host_op_patterns())


def build_variable(op: str) -> str:
    return str(_table("build_variables").get(op, f"DS_BUILD_{op.upper()}"))
