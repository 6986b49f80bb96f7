"""Runs the parent's orders in forks of this process. The other side is children/resident.py."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
import warnings
from typing import Any, NoReturn, TextIO

from ..torch_jit.worker.capture import Capture
from .channel import Channel, perform


def take_orders() -> TextIO:
    """Moves them off stdin, where a child process could read them."""
    orders = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return orders


def _status_of(pid: int, seconds: float) -> int | None:
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        time.sleep(0.002)
    os.kill(pid, signal.SIGKILL)
    return None


def _in_a_fork(order: dict[str, Any]) -> dict[str, Any]:
    with Capture() as capture, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # torch's idle threads
        assert sys.platform != "win32"
        pid = os.fork()
        if pid == 0:
            channel = Channel(order["token"])
            perform(channel, order["task"], order["arguments"])
            channel.finish_at_once()
        status = _status_of(pid, order["seconds"])
    return {"status": status, "output": capture.text}


def obey(channel: Channel, orders: TextIO) -> NoReturn:
    channel.report(idle=True)
    for line in orders:
        order = json.loads(line)
        channel.report(idle=True, **{order["token"]: _in_a_fork(order)})
    channel.finish_at_once()
