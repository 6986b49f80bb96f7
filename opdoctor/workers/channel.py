"""The worker's side of the protocol. The other side is children/worker.py."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import sys
import traceback
from typing import Any, NoReturn


class WrongResult(Exception):
    """An op ran, and its output differs from the reference."""


class OpError(Exception):
    """An op refused or failed, and the message says it all."""


class Channel:
    def __init__(self, token: str) -> None:
        self._token = token
        # A descriptor of our own: the examined code may replace or close sys.stdout.
        self._pipe = os.fdopen(os.dup(1), "wb")

    def step(self, step: str, activity: str = "") -> None:
        """Says what comes next, so that a crash or a hang can be placed."""
        self._send(event="step", step=step, activity=activity)

    def report(self, **data: Any) -> None:
        self._send(event="data", data=data)

    def fail(self, ending: str, text: str) -> NoReturn:
        self._send(event="error", ending=ending, text=text)
        os._exit(1)

    def finish(self) -> None:
        self._send(event="finished")

    def finish_at_once(self) -> NoReturn:
        """Skips the interpreter's teardown, which takes half a second once torch is loaded."""
        self.finish()
        os._exit(0)

    def close(self) -> None:
        self._pipe.close()

    def _send(self, **event: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._pipe.write(f"\n{self._token} {json.dumps(event)}\n".encode())
        self._pipe.flush()


def _expect_crashes() -> None:
    faulthandler.enable()
    if sys.platform != "win32":
        import resource

        # A crash must not leave a core file in the user's folder.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def perform(channel: Channel, task: str, arguments: dict[str, Any]) -> None:
    """Runs a task. If that raises, it reports the failure and ends the process."""
    module, _, function = task.rpartition(".")
    try:
        run = getattr(importlib.import_module(f"..{module}", __package__), function)
        run(channel, **arguments)
    except WrongResult as error:
        channel.fail("wrong-result", str(error))
    except OpError as error:
        channel.fail("error", str(error))
    except BaseException:
        channel.fail("error", traceback.format_exc())


def serve(task: str, arguments: str) -> None:
    channel = Channel(os.environ.pop("OPDOCTOR_WORKER_TOKEN"))
    _expect_crashes()
    perform(channel, task, json.loads(arguments))
    channel.finish()
