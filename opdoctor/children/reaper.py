"""Ends child sessions, and as a script does so for an opdoctor that died without cleaning up.

The script reads `+SESSION` and `-SESSION` lines. When its input closes, which even SIGKILL causes,
it kills the sessions still listed and removes the scratch folders named in its arguments. The first
argument is the value of OPDOCTOR_PARENT in every child, by which it finds one that started too late
to be listed. A last line of `.` says that there is none.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

MARK = "OPDOCTOR_PARENT"
_PATIENCE_SECONDS, _EXEC_SECONDS = 3, 0.5


def _process_names() -> list[str]:
    return os.listdir("/proc") if os.path.isdir("/proc") else []


def _marked_sessions(mark: str) -> set[int]:
    sessions, entry = set(), f"{MARK}={mark}".encode()
    for name in _process_names():
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/environ", "rb") as file:
            if entry in file.read().split(b"\0"):
                sessions.add(os.getsid(int(name)))
    return sessions


def _living_members(session: int) -> list[int]:
    members = []
    for name in _process_names():
        with contextlib.suppress(OSError, ValueError):
            if os.getsid(int(name)) == session:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    if stat.read().rpartition(b")")[2].split()[0] != b"Z":
                        members.append(int(name))
    return members


def kill_session(session: int) -> None:
    """Kills a whole session. A group is not enough: ninja gives each compiler its own."""
    with contextlib.suppress(OSError):
        os.killpg(session, signal.SIGKILL)
    give_up = time.monotonic() + _PATIENCE_SECONDS  # a process stuck in a driver never dies
    while members := _living_members(session):
        for member in members:
            with contextlib.suppress(OSError):
                os.kill(member, signal.SIGKILL)
        if time.monotonic() > give_up:
            return
        time.sleep(0.005)


def _watch() -> None:
    # A scheduler signals every process of a job; this one has to outlast the others.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sessions: set[int] = set()
    mark, *folders = sys.argv[1:]
    line = ""
    for line in sys.stdin:
        if line[0] in "+-":
            (sessions.add if line[0] == "+" else sessions.discard)(int(line[1:]))
    for session in sessions:
        kill_session(session)
    if line != ".\n":
        time.sleep(_EXEC_SECONDS)  # until its exec, a child has its parent's variables
        for session in _marked_sessions(mark):
            kill_session(session)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch()
