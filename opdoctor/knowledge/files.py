"""Reads the TOML files in checks/."""

import sys
from functools import cache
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
def read(name: str) -> dict[str, Any]:
    return parse((CHECKS / name).read_text(encoding="utf-8"))
