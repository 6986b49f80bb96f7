"""torch's extension cache: where it is, and whether a job could build and load there."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from opdoctor.children.scratch import is_noexec
from opdoctor.knowledge import torch_releases
from opdoctor.model import versions
from opdoctor.model.disk import BuildFolder, Lock
from opdoctor.model.facts import Python, Torch


def cache_root(environment: Mapping[str, str], python: Python, torch: Torch) -> Path:
    """Finds torch's cache. Its path lacks torch's version, which is how it goes stale."""
    if "TORCH_EXTENSIONS_DIR" in environment:
        return Path(environment["TORCH_EXTENSIONS_DIR"]).absolute()
    home = Path(environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    tag = f"cu{torch.cuda}" if torch.cuda else "cpu"
    # Newer releases add the ABI flags and tell ROCm from the CPU.
    newer = f"{python.abiflags}_{f'rocm{torch.hip}' if torch.hip else tag}"
    digits = versions.major_minor(python.version)
    roots = [
        home / "torch_extensions" / f"py{digits}{ending}".replace(".", "")
        for ending in (newer, f"_{tag}")
    ]
    return next((root for root in roots if os.path.exists(root)), roots[0])


def _write_error(folder: Path) -> str | None:
    """Tries a write, since permission bits know nothing of quotas or NFS's root squashing."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        return f"{error.strerror}: {folder}"
    return None


def _a_build_runs_in(folder: Path) -> bool:
    """Whether a process has the lock file open, as torch does while it builds."""
    lock = os.path.realpath(folder / "lock")
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(file.path == lock for file in process.open_files()):
                return True
    return False


def _is_flocked(path: Path) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _changed_at(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None


def _lock(folder: Path, torch: Torch) -> tuple[Lock | None, float]:
    if (made := _changed_at(folder / "lock")) is None:
        return None, 0.0
    age = time.time() - made
    if torch_releases.lock_is_a_mere_file(torch.version):
        if _a_build_runs_in(folder):
            return Lock.HELD, age
        # Its holder may have finished while we looked for it.
        return Lock.STALE if _changed_at(folder / "lock") == made else None, age
    return Lock.HELD if _is_flocked(folder / "lock") else None, age


def examine_folder(folder: Path, torch: Torch) -> BuildFolder:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    write_error = _write_error(nearest)
    lock, age = _lock(folder, torch)
    try:
        noexec, usage = is_noexec(nearest), shutil.disk_usage(nearest)
    except OSError:
        return BuildFolder(str(folder), write_error)
    free = usage.free if usage.total else None
    return BuildFolder(str(folder), write_error, noexec, free, lock, age)
