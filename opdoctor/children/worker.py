"""The parent's side of the worker protocol. The other side is workers/channel.py.

A worker prints events as `TOKEN JSON` lines. The token is new for each worker, so nothing that
torch, a compiler or a sitecustomize prints can pass for one.
"""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from opdoctor.children.limits import check_it_had_processes
from opdoctor.children.supervisor import Child, Outcome, Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.model.trial import Failure, FailureKind, Step
from opdoctor.resources import WORKERS

OLDEST_PYTHON = "3.8"


@dataclass
class Reply:
    """What a worker reported, even if it failed later."""

    data: dict[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=lambda: [Step.START])
    failure: Failure | None = None

    def passed(self, step: Step) -> bool:
        return step in self.steps and (self.failure is None or self.failure.step is not step)


class Listener:
    """Follows one worker's output."""

    def __init__(self, on_news: OnNews | None = None) -> None:
        self.token = os.urandom(8).hex()
        self.reply = Reply()
        self._on_news = on_news
        self._activity = ""
        self._finished = False
        self._error: tuple[FailureKind, str] | None = None

    def take(self, line: str) -> bool:
        """Handles a line of output, and returns whether it was an event."""
        _, token, payload = line.partition(f"{self.token} ")
        is_event = bool(token) and payload.startswith("{")
        if is_event:
            try:
                self._handle(json.loads(payload))
            except (ValueError, KeyError, TypeError):
                self._error = (
                    FailureKind.ERROR,
                    f"unreadable reply from the worker: {payload[:200]!r}",
                )
        if self._on_news:
            self._on_news(self.reply, "" if is_event else line)
        return is_event

    def _handle(self, event: Mapping[str, Any]) -> None:
        if event["event"] == "step":
            self.reply.steps.append(Step(event["step"]))
            self._activity = str(event["activity"])
        elif event["event"] == "data":
            self.reply.data.update(event["data"])
        elif event["event"] == "error":
            self._error = FailureKind(event["ending"]), str(event["text"])
        elif event["event"] == "finished":
            self._finished = True
        else:
            raise KeyError(event["event"])

    def _failure(self, outcome: Outcome) -> Failure | None:
        failure = outcome.failure(self.reply.steps[-1], self._activity)
        if self._error:
            ending, text = self._error
            return replace(failure, kind=ending, output=f"{outcome.output}{text}", signal=None)
        if not self._finished:  # whatever the status: a library can call exit(0)
            return failure
        return None if outcome.ok else outcome.failure(Step.EXIT)

    def conclude(self, outcome: Outcome) -> Reply:
        if failure := self._failure(outcome):
            libraries = tuple(self.reply.data.get("libraries", ()))
            self.reply.failure = replace(failure, libraries=libraries)
        return self.reply


def worker_command(python: str, task: str, arguments: Mapping[str, Any]) -> tuple[str, ...]:
    # -B: examining an environment must not write bytecode into it.
    return python, "-B", str(WORKERS / "launch.py"), task, json.dumps(arguments)


def run_worker(
    supervisor: Supervisor,
    python: str,
    task: str,
    arguments: Mapping[str, Any],
    deadline: Deadline,
    *,
    variables: Mapping[str, str] | None = None,
    on_news: OnNews | None = None,
    stdin: int = subprocess.DEVNULL,
    fork: Callable[[Mapping[str, Any], int], Child] | None = None,
) -> Reply:
    """Calls `task`, such as `workers.loading.canary`, in the given interpreter or in a fork."""
    listener = Listener(on_news)
    order = {"token": listener.token, "task": task, "arguments": arguments}
    outcome = supervisor.run(
        worker_command(python, task, arguments),
        deadline,
        variables={**(variables or {}), "OPDOCTOR_WORKER_TOKEN": listener.token},
        line_filter=listener.take,
        stdin=stdin,
        fork=fork and partial(fork, order, stdin),
    )
    reply = listener.conclude(outcome)
    if reply.failure:  # whose exception came as an event, and not in the output
        check_it_had_processes(reply.failure.output)
    return reply


# Called after each line with the reply so far, and with the line unless it was an event.
OnNews = Callable[[Reply, str], None]
