"""Look-ups in releases.toml."""

from __future__ import annotations

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from opdoctor.knowledge.files import read
from opdoctor.model import versions

_FILE = Path(__file__).with_suffix(".toml")


def _table(name: str) -> Any:
    return read(_FILE)[name]


def is_too_old(version: str) -> bool:
    # A source checkout calls itself 0.0.0.
    return versions.within(version, "0.1", _table("oldest_supported"))


def jit_ignores_arch_list(version: str) -> bool:
    return versions.within(version, "0.1", _table("jit_honours_arch_list_since"))


def refuses_cuda_by_name(version: str) -> bool:
    return versions.within(version, **_table("refuses_cuda_by_name"))


def is_known_op(op: str) -> bool:
    return op in _table("known_ops")


def is_placeholder(op: str) -> bool:
    return op in _table("placeholder_ops")


def runs_on_host(op: str) -> bool:
    return any(fnmatch(op, pattern) for pattern in _table("host_ops"))


def build_variable(op: str) -> str:
    return str(_table("build_variables").get(op, f"DS_BUILD_{op.upper()}"))
