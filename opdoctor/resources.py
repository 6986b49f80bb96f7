"""Where opdoctor's own files are."""

import os
from pathlib import Path

import platformdirs

from opdoctor.files import home_folder

PACKAGE = Path(__file__).resolve().parent


def _shipped(name: str) -> Path:
    """Finds a data folder: inside the package in a wheel, and beside it in a checkout."""
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parent / name


CSRC = _shipped("csrc")
CHECKS = _shipped("checks")
SCHEMA = PACKAGE / "output.schema.json"
WORKERS = PACKAGE / "workers"


def cache_home() -> Path:
    """Gives opdoctor's cache. With no home it cannot be made, so that nothing is kept."""
    if home_folder() is None and not os.path.isabs(os.environ.get("XDG_CACHE_HOME", "")):
        return Path("/nonexistent/.cache/opdoctor")
    return platformdirs.user_cache_path("opdoctor", appauthor=False).absolute()
