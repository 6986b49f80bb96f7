"""The catalogue of causes, in root-cause order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from opdoctor.errors import check_names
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
    link_libraries: bool = False
    cost: str | None = None
    inquiry: bool = False
    verified_when: str | None = None  # the condition under which a trial has passed with it
    replaces: str | None = None
    torch_cuda: str | None = None


@dataclass(frozen=True)
class Cause:
    id: str
    title: str
    consequence: str
    rank: int
    confirm: str = "check"  # the opdoctor command that would show it on its machine
    tell_apart: str | None = None  # from the other candidates, where a log cannot decide
    remedies: tuple[RemedyTemplate, ...] = ()


def _frozen(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _remedy(entry: Mapping[str, Any]) -> RemedyTemplate:
    scope = Scope.ROOT if "install" in entry else Scope(entry["scope"])
    return RemedyTemplate(**{**_frozen(entry), "scope": scope})


def _files() -> list[dict[str, Any]]:
    return [read(f"causes/{path.name}") for path in sorted(CHECKS.glob("causes/*.toml"))]


@cache
def _shared() -> dict[str, Any]:
    return {name: group for file in _files() for name, group in file.get("shared", {}).items()}


def _used(use: str, unless: Iterable[str] = ()) -> list[RemedyTemplate]:
    return [replace(remedy, unless=(*remedy.unless, *unless)) for remedy in shared_remedies(use)]


def _remedies(entries: Iterable[Mapping[str, Any]]) -> tuple[RemedyTemplate, ...]:
    groups = (_used(**entry) if "use" in entry else [_remedy(entry)] for entry in entries)
    return tuple(remedy for group in groups for remedy in group)


@cache
def shared_remedies(name: str) -> tuple[RemedyTemplate, ...]:
    return _remedies(_shared()[name])


@cache
def causes() -> Mapping[str, Cause]:
    catalogue: dict[str, Cause] = {}
    for entry in (entry for file in _files() for entry in file["cause"]):
        if entry["id"] in catalogue:
            raise ValueError(f"the catalogue lists {entry['id']} twice")
        remedies = _remedies(entry.get("remedies", ()))
        fields = {**_frozen(entry), "remedies": remedies, "rank": len(catalogue)}
        catalogue[entry["id"]] = Cause(**fields)
    return catalogue


def check_cause_ids(ids: Iterable[str]) -> None:
    check_names(ids, causes(), "cause", "`opdoctor explain --list` shows them all.")
