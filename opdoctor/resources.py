"""Where opdoctor's own files are."""

import os
from pathlib import Path

import platformdirs

from opdoctor.files import home_folder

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
    """For a user with no home it is a folder that cannot be made, so that nothing is kept."""
    if home_folder() is None and not os.path.isabs(os.environ.get("XDG_CACHE_HOME", "")):
        return Path("/nonexistent/.cache/opdoctor")
    return platformdirs.user_cache_path("opdoctor", appauthor=False).absolute()
