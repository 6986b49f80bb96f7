"""Copies between the user's extension cache and scratch folders.

ninja goes by file times and by its logs, and refers to outputs by relative names. A folder that is
copied with its times is therefore as up to date in one place as in the other.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.files import names_in

_NINJA_RECORDS = (".ninja_deps", ".ninja_log")


def _build_files(folder: Path) -> list[Path]:
    """Lists a build's files. ninja's records come last, so as to vouch for no missing one."""
    names = sorted(names_in(folder), key=lambda name: name in _NINJA_RECORDS)
    return [folder / name for name in names if name != "lock" and os.path.isfile(folder / name)]


def is_up_to_date(supervisor: Supervisor, cached: Path, planned: Path, deadline: Deadline) -> bool:
    """Whether the job, which will write the build.ninja in `planned`, would skip the compile."""
    if not os.path.isfile(cached / f"{cached.name}.so"):
        return False
    try:
        for file in _build_files(cached):
            if file.name in _NINJA_RECORDS:
                shutil.copyfile(file, planned / file.name)
            elif file.name != "build.ninja":  # of an output, only the time matters
                times = file.stat()
                (planned / file.name).touch()
                os.utime(planned / file.name, ns=(times.st_atime_ns, times.st_mtime_ns))
    except OSError:
        return False
    outcome = supervisor.run(("ninja", "-n"), deadline, cwd=planned)
    return outcome.ok and "no work to do" in outcome.output


@contextlib.contextmanager
def turn_for(cached: Path, deadline: Deadline, on_wait: Callable[[], None]) -> Iterator[None]:
    """Takes an flock on the folder itself, which ends with the process and leaves no file.

    It only saves work. Where it cannot be had in time, or at all, the build goes ahead.
    """
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):
            cached.mkdir(parents=True, exist_ok=True)
            folder = os.open(cached, os.O_RDONLY)
            cleanup.callback(os.close, folder)
            if not _try_to_lock(folder):
                on_wait()
                while deadline.left and not _try_to_lock(folder):
                    time.sleep(0.2)
        yield


def _try_to_lock(descriptor: int) -> bool:
    import fcntl  # not at the top, because Windows has none

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def copy_out(cached: Path, scratch: Path) -> None:
    """Copies a cached build into a scratch folder. Raises OSError."""
    scratch.mkdir(parents=True)
    for file in _build_files(cached):
        copy = Path(shutil.copy2(file, scratch))
        copy.chmod(copy.stat().st_mode | 0o600)


def publish(built: Path, cached: Path) -> None:
    """Moves a build into the cache, each file whole and with no lock. Raises OSError."""
    cached.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".opdoctor-", dir=cached) as staging:
        changed = [file for file in _build_files(built) if not _is_same(file, cached / file.name)]
        for copy in [shutil.copy2(file, staging) for file in changed]:
            os.replace(copy, cached / os.path.basename(copy))


def _is_same(first: Path, second: Path) -> bool:
    with contextlib.suppress(OSError):
        return len({(s.st_size, s.st_mtime_ns) for s in (first.stat(), second.stat())}) == 1
    return False
