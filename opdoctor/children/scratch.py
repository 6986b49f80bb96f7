"""Choosing a scratch folder that a library can be built in and loaded from."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from opdoctor.resources import cache_home

_WANTED_FREE_BYTES = 256 << 20


def temp_folder(environment: Mapping[str, str]) -> Path:
    default = "/tmp" if os.name == "posix" else tempfile.gettempdir()
    return Path(environment.get("TMPDIR") or default).absolute()


def is_noexec(folder: Path) -> bool:
    flag = getattr(os, "ST_NOEXEC", 0)
    return bool(flag and os.statvfs(folder).f_flag & flag)


def make_scratch(environment: Mapping[str, str]) -> Path | None:
    """Makes a scratch folder. If /tmp is noexec or crowded, it tries other places."""
    own_cache = cache_home()
    parents = (
        temp_folder(environment),
        Path("/tmp"),
        own_cache,
        Path("/var/tmp"),
        Path("/dev/shm"),
    )
    for wanted_free in (_WANTED_FREE_BYTES, 0):
        for parent in parents:
            try:
                if parent == own_cache:
                    parent.mkdir(parents=True, exist_ok=True)
                if not is_noexec(parent) and shutil.disk_usage(parent).free >= wanted_free:
                    return Path(tempfile.mkdtemp(prefix="opdoctor-", dir=parent))
            except OSError:
                continue
    return None
