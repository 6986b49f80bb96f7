"""Runs the parent's orders in forks of this process. The other side is children/forks.py."""

from __future__ import annotations

import array
import json
import os
import signal
import socket
import sys
import warnings
from typing import NoReturn

from .channel import Channel, perform


def take_orders() -> int:
    """Moves the socket that orders come over off stdin, where examined code could read it."""
    orders = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return orders


def _run_one(stdin: int, output: int, control: int) -> None:
    """Forks again to run the order, and stays to report how that process ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(control, "rb", closefd=False) as line:
        order = json.loads(line.readline())
    pid = os.fork()
    if pid == 0:
        os.setsid()
        os.write(control, b"%d\n" % os.getpid())
        for source, target in ((stdin, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for descriptor in (stdin, output, control):
            os.close(descriptor)
        channel = Channel(order["token"])
        perform(channel, order["task"], order["arguments"])
        channel.finish_at_once()
    os.close(output)
    status = os.waitpid(pid, 0)[1]
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    os.write(control, b"%d\n" % code)


def serve_forks(channel: Channel, orders: int, can_fork: bool = True) -> NoReturn:
    """Forks once for each order, until the parent closes its end."""
    can_fork = can_fork and sys.platform == "linux"
    channel.report(can_fork=can_fork)
    if not can_fork:
        channel.finish_at_once()
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")  # torch's idle threads
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(fileno=orders)
    while messages := server.recvmsg(1, socket.CMSG_LEN(12))[1]:
        stdin, output, control = array.array("i", messages[0][2])
        pid = -1
        try:
            pid = os.fork()
            if pid == 0:
                server.close()
                channel.close()
                _run_one(stdin, output, control)
        except OSError as error:
            os.write(control, b"-%d\n" % (error.errno or 1))
        finally:
            if pid == 0:
                os._exit(0)
        for descriptor in (stdin, output, control):
            os.close(descriptor)
    channel.finish_at_once()
