"""Keeps a closed or full stdout or stderr from looking like a bug."""

import io
import os
import sys
from typing import Any

from opdoctor.errors import InputError


class _Descriptor(io.RawIOBase):
    """Writes to stdout or stderr, and after a failure discards the rest."""

    def __init__(self, number: int, is_closed: bool) -> None:
        self._number, self._is_closed, self._has_failed = number, is_closed, False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def isatty(self) -> bool:
        return os.isatty(self._number)

    def write(self, data: Any) -> int:
        if self._has_failed:
            return len(data)
        problem = "it is closed"
        try:
            if not self._is_closed:
                return os.write(self._number, data)
        except BrokenPipeError:  # a reader such as `head` has had enough
            problem = ""
        except OSError as error:
            problem = error.strerror or str(error)
        self._has_failed = True
        if problem and self._number == 1:  # the result is lost. Progress on stderr may be.
            raise InputError(f"cannot write to stdout: {problem}")
        return len(data)


def guard_streams() -> None:
    """Replaces both, so that what click and rich print is covered too."""
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None:  # or the next file to be opened would take its number
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
        elif os.name != "posix" and stream.isatty():  # Windows' console takes no bytes
            continue
        raw = _Descriptor(number, is_closed=stream is None)
        encoding = stream.encoding if stream else "utf-8"
        guarded = io.TextIOWrapper(
            io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=number == 2
        )
        setattr(sys, name, guarded)
