"""A worker that imports torch once, then runs tasks in forks of itself.

The import takes seconds and a fork takes milliseconds, yet a crash still costs only one task.
The other side is workers/resident.py.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

from opdoctor.children import tasks
from opdoctor.children.supervisor import Outcome, Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import Listener, Reply, run_worker, worker_command
from opdoctor.model.trial import Failure, FailureKind, Step

Self = TypeVar("Self", bound="Resident")

_FOREVER = 1e9
_GRACE_SECONDS = 10


class Resident:
    def __init__(
        self,
        supervisor: Supervisor,
        python: str,
        task: str,
        arguments: Mapping[str, Any],
        variables: Mapping[str, str],
        seconds: float,
    ) -> None:
        """The worker gets `seconds` for each step of its own and for each task."""
        self._python, self._seconds = python, seconds
        self._deadline = Deadline(seconds)
        self._news = threading.Condition()
        self._asking = threading.Lock()
        self._reply = Reply()
        self._steps_seen = 0
        self._orders_end, orders = os.pipe()
        self._orders = os.fdopen(orders, "wb", buffering=0)
        self._running = tasks.start(
            run_worker,
            *(supervisor, python, task, arguments, self._deadline),
            variables=variables,
            on_news=self._hear,
            stdin=self._orders_end,
        )
        self._running.add_done_callback(self._ended)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._orders.close()

    def _hear(self, reply: Reply, _: str) -> None:
        with self._news:
            self._reply = reply
            if reply.data.pop("idle", False):
                self._deadline.restart(_FOREVER)
                reply.data["ready"] = True
            elif len(reply.steps) > self._steps_seen:
                self._deadline.restart(self._seconds)
            self._steps_seen = len(reply.steps)
            self._news.notify_all()

    def _ended(self, _: object) -> None:
        os.close(self._orders_end)
        with self._news:
            self._news.notify_all()

    def told(self, key: str) -> Any:
        """Waits for something that the worker reports. None if it ended first."""
        with self._news:
            while not (key in self._reply.data or self._running.done()):
                self._news.wait(tasks.NAP_SECONDS)
            return self._reply.data.get(key)

    @property
    def failure(self) -> Failure:
        """Why the worker ended early. Ask only after `told` has given None."""
        return self._running.result().failure or Failure(Step.START, FailureKind.ERROR, "no reply")

    def ask(self, task: str, **arguments: Any) -> Reply:
        listener = Listener()
        order = {"token": listener.token, "task": task, "arguments": arguments}
        with self._asking:
            result = None
            if self.told("ready"):
                self._deadline.restart(self._seconds + _GRACE_SECONDS)
                with contextlib.suppress(BrokenPipeError):
                    self._orders.write(
                        f"{json.dumps({**order, 'seconds': self._seconds})}\n".encode()
                    )
                result = self.told(listener.token)
        if result is None:
            return Reply(failure=self.failure)
        lines = result["output"].splitlines(keepends=True)
        output = "".join(line for line in lines if not listener.take(line))
        command = worker_command(self._python, task, arguments)
        return listener.conclude(Outcome(command, result["status"], output, self._seconds))
