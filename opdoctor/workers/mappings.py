"""The native libraries that this process has loaded."""

from __future__ import annotations


def mapped_libraries() -> list[str]:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.rstrip("\n").split(None, 5)[-1] for line in maps]
    except OSError:
        return []
    return sorted({path for path in paths if ".so" in path.rpartition("/")[2]})
