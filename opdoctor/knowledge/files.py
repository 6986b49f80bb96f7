"""Reads the TOML files in checks/."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

from opdoctor.resources import CHECKS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    return dict(tomllib.loads(text))


@cache
def read(name: str | Path) -> dict[str, Any]:
    """Parses a table that comes with opdoctor. A relative name is taken to be in checks/."""
    return parse((CHECKS / name).read_text(encoding="utf-8"))
