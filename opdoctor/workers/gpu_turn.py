"""Lets one worker at a time use the GPUs: in exclusive compute mode a second would be refused."""

from __future__ import annotations

import contextlib
import os


def wait_for_turn() -> None:
    """Waits for the GPUs. The turn lasts until this process ends, as its context does."""
    import fcntl

    with contextlib.suppress(KeyError, OSError):
        fcntl.flock(os.open(os.environ["OPDOCTOR_SCRATCH"], os.O_RDONLY), fcntl.LOCK_EX)
