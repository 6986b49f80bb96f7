"""The result of an examination. Its fields are the JSON contract in docs/json.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from opdoctor.model.facts import Facts
from opdoctor.model.request import Depth
from opdoctor.model.trial import Installed, Provider, Stage

SCHEMA_VERSION = 1


class Severity(Enum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Scope(Enum):
    """What a remedy changes, least invasive first."""

    SHELL = "shell"
    CONFIG = "config"
    USER = "user"
    PACKAGES = "packages"
    LAUNCH = "launch"
    ROOT = "root"


@dataclass(frozen=True)
class Remedy:
    summary: str
    scope: Scope
    commands: tuple[str, ...] = ()
    verified: bool = False


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    summary: str
    consequence: str
    evidence: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    blocks: tuple[str, ...] = ()  # provider/op
    details: Mapping[str, str] = field(default_factory=dict)  # values that remedies fill in


@dataclass(frozen=True)
class Part:
    name: str
    installed: Installed
    compatible: bool | None
    reached: Stage
    note: str
    artefact: str | None


@dataclass(frozen=True)
class Op:
    name: str
    provider: Provider
    installed: Installed
    compatible: bool | None
    reached: Stage
    findings: tuple[str, ...]
    needed: bool
    parts: tuple[Part, ...]

    @property
    def ready(self) -> bool:
        """On disk and verified as far as this machine can: what `build` sets out to achieve."""
        verified = self.compatible is not False and self.reached.rank >= Stage.LOADED.rank
        return verified and self.installed is not Installed.NO


@dataclass(frozen=True)
class Report:
    opdoctor_version: str
    depth: Depth
    facts: Facts
    ops: tuple[Op, ...]
    findings: tuple[Finding, ...]
    packages: tuple[Op, ...] = ()

    def with_severity(self, severity: Severity) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is severity)
