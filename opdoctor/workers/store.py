"""Holds a TCPStore for the command, which never imports torch. They talk over standard input."""

from __future__ import annotations

import json
import socket
from datetime import timedelta
from typing import Any

from .channel import Channel

_LONGEST_VALUE = 1 << 20


def _get(store: Any, key: str) -> str | None:
    # Reads without waiting, in every release: only newer ones have check().
    value = store.compare_set(key, "\0", "\0")
    return None if value == b"\0" else value[:_LONGEST_VALUE].decode(errors="replace")


def serve(channel: Channel, host: str, port: int, hosts: bool, seconds: float) -> None:
    line = socket.socket(fileno=0).makefile("rw", encoding="utf-8")

    def answer(value: object) -> None:
        print(json.dumps(value), file=line, flush=True)

    channel.step("import")
    from torch.distributed import TCPStore

    answer("imported")
    channel.step("load")
    store = TCPStore(host, port, None, hosts, timedelta(seconds=seconds), False)
    answer("connected")
    channel.step("run")
    for request in line:
        verb, *arguments = json.loads(request)
        if verb == "get":
            answer([_get(store, key) for key in arguments])
        else:
            answer(store.add(*arguments) if verb == "add" else store.set(*arguments))
    channel.finish_at_once()
