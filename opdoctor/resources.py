"""Where opdoctor's own files are."""

from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent


def _shipped(name: str) -> Path:
    """A wheel has the folder inside the package; a checkout has it alongside."""
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parent / name


CSRC = _shipped("csrc")
CHECKS = _shipped("checks")
SCHEMA = PACKAGE / "output.schema.json"
WORKERS = PACKAGE / "workers"


def cache_home() -> Path:
    return platformdirs.user_cache_path("opdoctor", appauthor=False).absolute()
