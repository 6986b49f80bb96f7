"""Tries what NVMe offload does: O_DIRECT transfers in its folder, from locked memory."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import shutil
import tempfile

from ....workers.channel import Channel, OpError
from ...bundled.worker import abi, aio


def _open_direct(folder: str) -> int:
    """Opens a file with O_DIRECT. It loses its name at once, so no crash leaves it behind."""
    try:
        descriptor, path = tempfile.mkstemp(prefix=".opdoctor-", dir=folder)
    except OSError as error:
        raise OpError(f"a file cannot be made there: {error.strerror}") from error
    try:
        return os.open(path, os.O_RDWR | os.O_DIRECT)
    except OSError as error:
        why = "its file system has no O_DIRECT" if error.errno == errno.EINVAL else error.strerror
        raise OpError(why) from error
    finally:
        os.unlink(path)
        os.close(descriptor)


def folder(channel: Channel, path: str, library: str | None) -> None:
    """Tries a transfer there: with the bundled async_io, or else with plain system calls."""
    channel.step("run")
    channel.report(exists=os.path.exists(path))
    if not os.path.isdir(path):
        raise OpError("it is not a folder" if os.path.exists(path) else "it does not exist")
    usage = shutil.disk_usage(path)
    channel.report(free=usage.free if usage.total else None, real_path=os.path.realpath(path))
    descriptor = _open_direct(path)
    try:
        aio.there_and_back(descriptor, abi.Library(library) if library else None)
    except OSError as error:
        raise OpError(f"an O_DIRECT transfer failed: {error.strerror}") from error


def lock_memory(channel: Channel, size: int) -> None:
    """Tries mlock. The limit alone does not tell, since CAP_IPC_LOCK lifts it."""
    channel.step("run")
    buffer = mmap.mmap(-1, size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    if ctypes.CDLL(None, use_errno=True).mlock(ctypes.c_void_p(address), ctypes.c_size_t(size)):
        raise OpError(os.strerror(ctypes.get_errno()))
