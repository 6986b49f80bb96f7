"""The report as one JSON object."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from opdoctor.model.arch import Arch
from opdoctor.model.report import SCHEMA_VERSION, Report
from opdoctor.model.request import Command


def as_json(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Arch):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    shown = (field for field in dataclasses.fields(value) if field.metadata.get("json", True))
    return {field.name: getattr(value, field.name) for field in shown}


def render_json(report: Report) -> str:
    document = {"schema_version": SCHEMA_VERSION, "verdict": report.verdict, **as_json(report)}
    if report.command is Command.CHECK:  # any other report passes ops that it has not proven
        document["passed"] = report.passed
    return json.dumps(document, default=as_json, indent=2) + "\n"
