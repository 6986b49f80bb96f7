"""A project's standing choices for `check` and `fix`: [tool.opdoctor] in pyproject.toml."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from opdoctor.errors import InputError, check_names
from opdoctor.knowledge.catalogue import check_cause_ids
from opdoctor.knowledge.files import parse
from opdoctor.model.request import Request


@dataclass(frozen=True)
class Settings:
    ops: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    strict: bool = False


def _from_table(table: Any) -> Settings:
    if not isinstance(table, dict):
        raise InputError("tool.opdoctor must be a table")
    check_names(table, (field.name for field in fields(Settings)), "setting")
    if not isinstance(table.get("strict", False), bool):
        raise InputError("strict must be true or false")
    for key in ("ops", "ignore"):
        names = table.get(key, [])
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise InputError(f"{key} must be a list of strings")
    check_cause_ids(table.get("ignore", ()))
    return Settings(
        tuple(table.get("ops", ())), tuple(table.get("ignore", ())), table.get("strict", False)
    )


def _nearest() -> Settings:
    """From the first pyproject.toml that has the table, in this folder or above it."""
    try:
        here = Path.cwd()
    except OSError:
        return Settings()
    for path in (folder / "pyproject.toml" for folder in (here, *here.parents)):
        try:
            data = path.read_bytes() if path.is_file() else b""
            # Somebody else's broken file is none of our business.
            tool = parse(data.decode("utf-8-sig")).get("tool") if b"opdoctor" in data else None
            if isinstance(tool, dict) and "opdoctor" in tool:
                return _from_table(tool["opdoctor"])
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except (InputError, RecursionError, ValueError) as error:
            raise InputError(f"{path}: {error}") from error
    return Settings()


def with_project_settings(request: Request, strict: bool | None) -> Request:
    """Named ops and `strict` replace the project's. Waivers add up."""
    check_cause_ids(request.ignore)
    settings = _nearest()
    return replace(
        request,
        ops=request.ops or settings.ops,
        ignore=(*settings.ignore, *request.ignore),
        strict=settings.strict if strict is None else strict,
    )
