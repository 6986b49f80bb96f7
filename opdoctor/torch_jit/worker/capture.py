"""Collects what this process and its children print."""

from __future__ import annotations

import os
import sys
import tempfile

_KEPT_BYTES_AT_EACH_END = 128 << 10


class Capture:
    text = ""

    def __enter__(self) -> Capture:
        self._flush()
        # In memory where possible: the fault under study may be a full disk.
        create = getattr(os, "memfd_create", None)
        self._file = open(create("output"), "w+b") if create else tempfile.TemporaryFile()
        self._saved = os.dup(1), os.dup(2)
        for descriptor in (1, 2):
            os.dup2(self._file.fileno(), descriptor)
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        for descriptor, saved in zip((1, 2), self._saved):
            os.dup2(saved, descriptor)
            os.close(saved)
        with self._file as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            head = file.read(_KEPT_BYTES_AT_EACH_END)
            file.seek(max(len(head), size - _KEPT_BYTES_AT_EACH_END))
            self.text = (head + file.read()).decode(errors="replace")

    @staticmethod
    def _flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
