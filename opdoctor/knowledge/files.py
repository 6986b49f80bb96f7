"""Reads the TOML files in checks/."""

import sys
from functools import cache
from typing import Any

from opdoctor.resources import CHECKS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@cache
def read(name: str) -> dict[str, Any]:
    return dict(tomllib.loads((CHECKS / name).read_text(encoding="utf-8")))
