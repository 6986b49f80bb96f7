"""Reads what came from the store. A value of the wrong shape becomes an empty one."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

from opdoctor.cluster.network import Endpoint
from opdoctor.compare.profile import rows
from opdoctor.model.collective import RankFailure
from opdoctor.model.report import Finding, Kind, Remedy, Scope, Severity

_MOST_ITEMS, _LONGEST_TEXT, _DEEPEST = 64, 4000, 12
Choice = TypeVar("Choice", bound=Enum)


def fields(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any, longest: int = _LONGEST_TEXT) -> str:
    return value[:longest] if isinstance(value, str) else ""


def texts(value: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(text, items(value)[:_MOST_ITEMS])))


def count(value: Any, most: int) -> int:
    return value if type(value) is int and 0 <= value <= most else 0


def shallow(value: Any, depth: int = _DEEPEST) -> Any:
    """Cut off where no report is nested, so that nothing which walks it can overflow the stack."""
    if isinstance(value, Mapping):
        return {key: shallow(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [shallow(item, depth - 1) for item in value] if depth else None
    return None if value in (float("inf"), float("-inf")) else value


def token(value: Any) -> str:
    return value if isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) else ""


def address(value: Any) -> str | None:
    try:
        return str(ipaddress.ip_address(text(value)))
    except ValueError:
        return None


def endpoint(value: Any) -> Endpoint:
    return Endpoint(
        text(fields(value).get("interface"), 64) or None, address(fields(value).get("address"))
    )


def _choice(value: Any, default: Choice) -> Choice:
    return next((choice for choice in type(default) if choice.value == value), default)


def _remedy(row: Mapping[str, Any]) -> Remedy:
    return Remedy(
        text(row.get("summary")),
        _choice(row.get("scope"), Scope.ROOT),
        texts(row.get("commands")),
        kind=_choice(row.get("kind"), Kind.FIX),
        cost=text(row.get("cost")) or None,
    )


def finding(row: Mapping[str, Any]) -> Finding:
    return Finding(
        text(row.get("id"), 64) or "unnamed",
        _choice(row.get("severity"), Severity.ERROR),
        text(row.get("summary")),
        text(row.get("consequence")),
        texts(row.get("evidence")),
        tuple(map(_remedy, rows(row.get("remedies"))[:_MOST_ITEMS])),
        texts(row.get("blocks")),
        waived=row.get("waived") is True,
    )


def mishap(node: int, value: Any) -> RankFailure:
    told = fields(value)
    words = (text(told.get(key)) for key in ("activity", "message", "output"))
    activity, message, output = words
    return RankFailure(node, told.get("hung") is True, activity, message or "no result", output)


@dataclass(frozen=True)
class Hello:
    """What a node says of itself before it is checked."""

    name: str
    nodes: int
    port: int  # of its beacon
    token: str
    source: str | None  # its address on the way to the master

    @classmethod
    def read(cls, value: Any) -> Hello:
        told = fields(value)
        numbers = count(told.get("nodes"), 1 << 30), count(told.get("port"), 65535)
        rest = token(told.get("token")), address(told.get("source"))
        return cls(text(told.get("name"), 64), *numbers, *rest)
