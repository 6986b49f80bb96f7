"""Writes a file through the bundled libaio op and reads it back."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import random

from ....workers.channel import Channel, WrongResult
from . import abi

_BLOCK_BYTES, _DEPTH = 64 << 10, 4
# More blocks than the queue holds, and a short last one that O_DIRECT still accepts.
_BYTES = 11 * _BLOCK_BYTES + 4096


def _open(path: str) -> tuple[int, bool]:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT, 0o600), True
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600), False


def _verify(what: str, got: bytes, wanted: bytes) -> None:
    if len(got) != len(wanted):
        raise WrongResult(f"{what} has {len(got)} bytes, expected {len(wanted)}")
    if got != wanted:
        at = next(i for i, (a, b) in enumerate(zip(got, wanted)) if a != b)
        raise WrongResult(f"{what} differs from what was written at byte {at}")


def there_and_back(descriptor: int, aio: abi.Library | None) -> bytes:
    """Writes data to the file and reads it back. Returns what it wrote."""
    data = random.Random(0).getrandbits(8 * _BYTES).to_bytes(_BYTES, "little")
    written, read = mmap.mmap(-1, _BYTES), mmap.mmap(-1, _BYTES)  # page-aligned, for O_DIRECT
    written.write(data)
    for buffer, is_write in ((written, True), (read, False)):
        if aio:
            address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            aio.call("od_aio_transfer", descriptor, address, _BYTES, _BLOCK_BYTES, _DEPTH, is_write)
        else:
            (os.pwritev if is_write else os.preadv)(descriptor, [buffer], 0)
    if (length := os.fstat(descriptor).st_size) != _BYTES:
        raise WrongResult(f"the file has {length} bytes, expected {_BYTES}")
    _verify("the data read back", read[:], data)
    return data


def round_trip(channel: Channel, library: str, folder: str) -> None:
    channel.step("load")
    aio = abi.Library(library)

    channel.step("run")
    path = os.path.join(folder, f"round-trip-{os.getpid()}")
    descriptor, direct = _open(path)
    data = there_and_back(descriptor, aio)
    os.close(descriptor)

    channel.step("compare")
    with open(path, "rb") as file:
        _verify("the file", file.read(), data)
    channel.report(note="O_DIRECT" if direct else "buffered: no O_DIRECT here")
