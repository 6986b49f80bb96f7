"""The catalogue of causes, in root-cause order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from opdoctor.knowledge.files import read
from opdoctor.model.report import Scope
from opdoctor.resources import CHECKS


@dataclass(frozen=True)
class RemedyTemplate:
    """Offered when every `when` and no `unless` holds, and each `{name}` has a value."""

    summary: str
    scope: Scope
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    install: str | None = None  # a key of checks/packages.toml
    commands: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()
    set: Mapping[str, str] = field(default_factory=dict)
    prepend: Mapping[str, str] = field(default_factory=dict)
    append: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cause:
    id: str
    title: str
    consequence: str
    rank: int
    signatures: tuple[str, ...] = ()
    remedies: tuple[RemedyTemplate, ...] = ()


def _frozen(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _remedy(entry: Mapping[str, Any]) -> RemedyTemplate:
    scope = Scope.ROOT if "install" in entry else Scope(entry["scope"])
    return RemedyTemplate(**{**_frozen(entry), "scope": scope})


@cache
def causes() -> Mapping[str, Cause]:
    files = [read(f"causes/{path.name}") for path in sorted(CHECKS.glob("causes/*.toml"))]
    shared = {name: group for file in files for name, group in file.get("shared", {}).items()}
    catalogue: dict[str, Cause] = {}
    for entry in (entry for file in files for entry in file["cause"]):
        if entry["id"] in catalogue:
            raise ValueError(f"the catalogue lists {entry['id']} twice")
        remedies = tuple(
            _remedy(remedy)
            for listed in entry.get("remedies", ())
            for remedy in (shared[listed["use"]] if "use" in listed else [listed])
        )
        fields = {**_frozen(entry), "remedies": remedies, "rank": len(catalogue)}
        catalogue[entry["id"]] = Cause(**fields)
    return catalogue
