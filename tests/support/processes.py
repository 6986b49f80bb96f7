"""Watching for the processes of one test."""

import contextlib
import time

import psutil


def started_by(machine):
    """Every child inherits the test's own HOME."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME") == machine.env["HOME"]:
                found.append(process)
    return found


def eventually(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.05)
