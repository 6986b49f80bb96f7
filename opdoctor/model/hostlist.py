"""Slurm's notation for many host names, as in `gpu[01-04,07]`.

`scontrol` is not in a job's container, and the libraries for this are under the GPL.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from opdoctor.model.text import ranges

_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.S)


def _expanded(item: str) -> Iterator[str]:
    before, bracket, rest = item.partition("[")
    if not bracket:
        yield item
        return
    inside, _, after = rest.partition("]")
    for part in inside.split(","):
        if not (match := _RANGE.fullmatch(part)):
            raise ValueError(f"{part!r} is no range of numbers")
        for number in range(int(match[1]), int(match[2] or match[1]) + 1):
            yield from (f"{before}{number:0{len(match[1])}}{end}" for end in _expanded(after))


def expand(hostlist: str, most: int) -> list[str]:
    """Lists the first names of a host list. Raises ValueError."""
    items = _ITEM.findall(hostlist)
    if ",".join(items) != hostlist or any(item.count("[") > 16 for item in items):
        raise ValueError("its brackets or commas are out of place")
    return list(itertools.islice(itertools.chain.from_iterable(map(_expanded, items)), most))


def compress(names: Iterable[str]) -> str:
    families: dict[tuple[str, str, int], list[int]] = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        key = (match[1], match[3], len(match[2])) if match else (name, "", 0)
        families.setdefault(key, []).extend([int(match[2])] if match else [])
    items = []
    for (before, after, width), numbers in families.items():
        inside = ",".join(ranges(numbers, width))
        items.append(before + (f"[{inside}]" if len(set(numbers)) > 1 else inside) + after)
    return ",".join(items)
