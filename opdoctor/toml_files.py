"""Reads TOML files: opdoctor's own tables, and the manifests and settings of others."""

import difflib
import re
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli  # compiled, and so four times as fast as the standard library's copy of it

from opdoctor.errors import InputError
from opdoctor.resources import CHECKS

T = TypeVar("T")

_MOST_BYTES = 10_000_000


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a TOML file. A key that it does not declare is an error."""


def _likely_key(message: str, kind: type[Any]) -> str:
    """Suggests a declared key for the unknown one that the message names, if there is any."""
    unknown = re.findall("unknown field `([^`]{1,100})`", message)
    tables = msgspec.json.schema_components([kind])[1].values() if unknown else ()
    keys = [key for table in tables for key in table.get("properties", ()) if key not in unknown]
    near = difflib.get_close_matches("".join(unknown), keys, 1)
    return f". Did you mean {near[0]}?" if near else ""


def load(path: Path, kind: type[T]) -> T:
    """Parses a file into that type. Raises InputError, which names the file and the key."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES // 10**6} MB")
        return msgspec.convert(tomli.loads(data.decode("utf-8-sig")), kind)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8, as TOML has to be") from error
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        message = str(error).replace("`$.", "`")
        raise InputError(f"{path}: {message}{_likely_key(message, kind)}") from error


@cache
def read(name: str | Path) -> dict[str, Any]:
    """Parses a table that comes with opdoctor. A relative name is taken to be in checks/."""
    return load(CHECKS / name, dict[str, Any])
