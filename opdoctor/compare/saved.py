"""Reads a saved JSON report, or the text of ds_report or collect_env, as the JSON's plain data."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from opdoctor.errors import InputError
from opdoctor.flows.read_log import report_on
from opdoctor.logs.reading import read_blocks
from opdoctor.logs.stream import STDIN, blocks, cleaned
from opdoctor.model.report import SCHEMA_VERSION
from opdoctor.render.json_format import render_json

_MOST_BYTES = 32 << 20
# Progress lines and a Markdown fence may stand before it.
_JSON_START = re.compile(
    r'^[ \t]*\{(?=\s*"(schema_version|opdoctor_version|facts|depth|findings|ops)")', re.M
)


def _whole(pieces: Iterable[bytes]) -> bytes:
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > _MOST_BYTES:
            raise InputError(
                f"it is over {_MOST_BYTES >> 20} MiB. For a log, use `opdoctor explain`"
            )
    return bytes(data)


def checked_report(document: Any) -> dict[str, Any]:
    """Raises InputError unless this release can read it."""
    version = document.get("schema_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError("this JSON is no opdoctor report: it has no schema_version")
    if version > SCHEMA_VERSION:
        raise InputError(
            f"its schema_version is {version}, which is newer than the {SCHEMA_VERSION} "
            "that this opdoctor reads. Upgrade opdoctor"
        )
    if not isinstance(document.get("facts"), dict):
        raise InputError("this JSON is no opdoctor report: it has no facts")
    return dict(document)


def _from_json(text: str, start: int) -> dict[str, Any]:
    try:
        return checked_report(json.JSONDecoder().raw_decode(text, start)[0])
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise InputError("this JSON is no opdoctor report") from error


def load_report(path: str) -> dict[str, Any]:
    """Raises InputError."""
    name = "stdin" if path == STDIN else path
    try:
        text = _whole(blocks(path, [], as_written=True)).decode("utf-8-sig").replace("\0", "")
        if match := _JSON_START.search(text) or re.match(r'\s*\{(?=\s*["}])', text):
            return _from_json(text, match.end() - 1)
        report = report_on(read_blocks({name: [cleaned(text)]}))
        if not (report.facts.packages.value or report.ops):
            raise InputError(
                "it is neither ds_report's output nor that of `opdoctor report --format json`"
            )
        return checked_report(json.loads(render_json(report)))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
