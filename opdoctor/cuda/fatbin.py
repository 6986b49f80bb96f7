"""Reads the targets out of an ELF file's .nv_fatbin section.

NVIDIA does not document the entries. The layout is that of cuda_types/src/dark_api.rs in
https://github.com/vosen/ZLUDA; only headers are read, and they are never compressed.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from opdoctor.model.arch import Arch
from opdoctor.model.disk import DeviceCode

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, size of the entries
# kind, header size, payload size, format minor and major, architecture, flags
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBINS = 1, (2, 0x10)
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}
_PADDING = 8


def _unpack(layout: struct.Struct, file: IO[bytes], at: int, end: int) -> tuple[int, ...] | None:
    if at + layout.size > end:
        return None
    file.seek(at)
    data = file.read(layout.size)
    return layout.unpack(data) if len(data) == layout.size else None


def _container(file: IO[bytes], at: int, end: int) -> DeviceCode:
    archs, ptx_version = set(), None
    while entry := _unpack(_ENTRY, file, at, end):
        kind, header_size, payload_size, minor, major, code, flags = entry
        if header_size < _ENTRY.size:
            break
        if kind == _PTX or kind in _CUBINS:
            suffix = next((text for flag, text in _SUFFIX_FLAGS.items() if flags & flag), "")
            archs.add(Arch(code // 10, code % 10, suffix, ptx=kind == _PTX))
        if kind == _PTX:
            ptx_version = major, minor
        at += header_size + payload_size
    return DeviceCode(tuple(sorted(archs)), ptx_version=ptx_version)


def _containers(file: IO[bytes], at: int, end: int) -> Iterator[DeviceCode]:
    while header := _unpack(_CONTAINER, file, at, end):
        magic, header_size, size = header
        if magic == _MAGIC and header_size >= _CONTAINER.size:
            yield _container(file, at + header_size, min(end, at + header_size + size))
            at += header_size + size
        elif magic == 0:
            at += _PADDING
        else:
            return


def device_code(file: IO[bytes], start: int, size: int) -> tuple[DeviceCode, ...]:
    """Lists the targets of each container. A GPU needs code in every one that it uses."""
    counts = Counter(code for code in _containers(file, start, start + size) if code.archs)
    return tuple(replace(code, count=count) for code, count in counts.most_common())
