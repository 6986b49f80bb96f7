"""The tightest cgroup limits on this process, under cgroup v1 or v2."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from opdoctor.files import text_of

_V1_UNLIMITED = 1 << 60


class MemoryLimit(NamedTuple):
    limit: int
    available: int


def _own_groups(root: Path) -> dict[str, str]:
    """Gives this process's cgroup for each controller. The key for v2 is empty."""
    lines = (line.split(":", 2) for line in text_of(root / "proc/self/cgroup").splitlines())
    return {name: line[2] for line in lines if len(line) == 3 for name in line[1].split(",")}


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and its ancestors: a limit on any of them applies."""
    groups = _own_groups(root)
    for line in text_of(root / "proc/self/mountinfo").splitlines():
        mount, _, system = (half.split() for half in line.partition(" - "))
        if len(mount) < 5 or len(system) < 3:
            continue
        is_v1 = system[0] == "cgroup" and controller in system[2].split(",")
        group = groups.get(controller if is_v1 else "")
        if group is None or not (is_v1 or system[0] == "cgroup2"):
            continue
        # A container mounts only its own part of the tree.
        path = PurePosixPath(group)
        inside = path.relative_to(mount[3]) if path.is_relative_to(mount[3]) else PurePosixPath()
        for level in (inside, *inside.parents):
            yield root / mount[4].lstrip("/") / level


def _number(*files: Path) -> int | None:
    texts = (text_of(file).strip() for file in files)
    return next((int(text) for text in texts if re.fullmatch("[0-9]+", text)), None)


def memory_limit(root: Path = Path("/")) -> MemoryLimit | None:
    limits = []
    for folder in _folders("memory", root):
        limit = _number(folder / "memory.max", folder / "memory.limit_in_bytes")
        if limit is None or limit >= _V1_UNLIMITED:
            continue
        used = _number(folder / "memory.current", folder / "memory.usage_in_bytes") or 0
        # Page cache counts as used, but the kernel drops it before it kills anything.
        stat = dict(re.findall(r"^(\w+) ([0-9]+)$", text_of(folder / "memory.stat"), re.M))
        cache = sum(
            int(stat.get(f"total_{name}", stat.get(name, 0)))
            for name in ("inactive_file", "active_file")
        )
        limits.append(MemoryLimit(limit, min(limit, max(0, limit - used + cache))))
    return MemoryLimit(*map(min, zip(*limits, strict=True))) if limits else None


def core_limit(root: Path = Path("/")) -> int | None:
    limits = []
    for folder in _folders("cpu", root):
        v1 = text_of(folder / "cpu.cfs_quota_us") + text_of(folder / "cpu.cfs_period_us")
        match = re.fullmatch(r"([0-9]+)\s+([1-9][0-9]*)\s*", text_of(folder / "cpu.max") or v1)
        if match:
            limits.append(max(1, math.ceil(int(match[1]) / int(match[2]))))
    return min(limits, default=None)
