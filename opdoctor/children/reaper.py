"""Ends child sessions, and as a script does so for an opdoctor that died without cleaning up.

The script reads `+SESSION` and `-SESSION` lines. When its input closes, which even SIGKILL causes,
it kills the sessions still listed and removes the scratch folders named in its arguments.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

_PATIENCE_SECONDS = 3


def _living_members(session: int) -> list[int]:
    members = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with contextlib.suppress(OSError, ValueError):
            if os.getsid(int(name)) == session:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    if stat.read().rpartition(b")")[2].split()[0] != b"Z":
                        members.append(int(name))
    return members


def kill_session(session: int) -> None:
    """A process group is not enough: ninja gives each compiler a group of its own."""
    with contextlib.suppress(OSError):
        os.killpg(session, signal.SIGKILL)
    give_up = time.monotonic() + _PATIENCE_SECONDS  # a process stuck in a driver never dies
    while (members := _living_members(session)) and time.monotonic() < give_up:
        for member in members:
            with contextlib.suppress(OSError):
                os.kill(member, signal.SIGKILL)
        time.sleep(0.005)


def _watch() -> None:
    # A scheduler signals every process of a job; this one has to outlast the others.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sessions: set[int] = set()
    for line in sys.stdin:
        (sessions.add if line[0] == "+" else sessions.discard)(int(line[1:]))
    for session in sessions:
        kill_session(session)
    for folder in sys.argv[1:]:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch()
