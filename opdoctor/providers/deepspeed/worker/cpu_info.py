"""Calls py-cpuinfo once, and early. It sleeps for a second, and builders call it twice per op."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from typing import Any

from ....workers.channel import Channel

_fetching: list[threading.Thread] = []


def save(channel: Channel, path: str) -> None:
    """Writes py-cpuinfo's answer to a file, for a worker that must first wait for torch."""
    import cpuinfo

    with open(path, "w") as file:
        json.dump(cpuinfo.get_cpu_info(), file)


def fetch_early(saved: str = "") -> None:
    """Gets the answer in the background, from the file `saved` if it can, and keeps it."""
    if _fetching:  # a fork has it already
        return
    try:
        import cpuinfo
    except Exception:
        return
    ask, lock = cpuinfo.get_cpu_info, threading.Lock()

    @functools.lru_cache(maxsize=None)
    def answer() -> Any:
        with contextlib.suppress(OSError, ValueError), open(saved) as file:
            return json.load(file)
        return ask()

    def get_cpu_info() -> Any:
        with lock:
            return answer()

    def fetch() -> None:
        with contextlib.suppress(Exception):  # the builder that asks will get the error itself
            get_cpu_info()

    cpuinfo.get_cpu_info = get_cpu_info
    _fetching.append(threading.Thread(target=fetch, daemon=True))
    _fetching[0].start()


def finish_fetching() -> None:
    for thread in _fetching:
        thread.join()
