"""The command's side of workers/store.py. Values are JSON, and anyone may have written them."""

import json
import socket
from collections.abc import Sequence
from typing import Any

from msgspec import to_builtins

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import Reply, run_worker
from opdoctor.cluster.launch import Launch
from opdoctor.logs.excerpt import brief
from opdoctor.model.trial import Step
from opdoctor.trials.collective import IMPORT_SECONDS

PREFIX = "opdoctor-2"  # the number is the protocol's
UNREADABLE = object()
_FOR_EVER, _LAST_WORDS_SECONDS = 1e9, 2


class StoreError(Exception):
    def __init__(self, step: Step, complaint: str) -> None:
        super().__init__(complaint)
        self.step = step  # import, load while connecting, or run


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def parsed(text: str | None) -> Any:
    try:
        value = None if text is None else json.loads(text, parse_constant=_refuse)
    except (RecursionError, ValueError):
        return UNREADABLE
    return UNREADABLE if text is not None and value is None else value


class Store:
    """A connection to the store, for one thread. Its methods raise StoreError in time."""

    def __init__(self, supervisor: Supervisor, python: str, launch: Launch, seconds: float) -> None:
        self._socket, theirs = socket.socketpair()
        self._line = self._socket.makefile("rw", encoding="utf-8")
        self._step, self._seconds, self.prefix = Step.IMPORT, seconds, PREFIX
        self._life = Deadline(_FOR_EVER)
        self.host = "127.0.0.1" if launch.hosts_store else launch.host
        arguments = {"host": self.host, "port": launch.port, "hosts": launch.hosts_store}

        def serve() -> Reply:
            with theirs:
                return run_worker(
                    supervisor,
                    python,
                    "workers.store.serve",
                    {**arguments, "seconds": seconds},
                    self._life,
                    stdin=theirs.fileno(),
                )

        self._worker = tasks.start(serve)

    def connect(self, import_seconds: float = IMPORT_SECONDS) -> None:
        self._answer(import_seconds)
        self._step = Step.LOAD
        self._answer(self._seconds)
        self._step = Step.RUN

    def _answer(self, seconds: float, request: Sequence[object] = ()) -> Any:
        self._socket.settimeout(seconds)
        try:
            if request:
                print(json.dumps(request), file=self._line, flush=True)
            return json.loads(self._line.readline())
        except TimeoutError:
            self._life.restart(0)
            raise StoreError(self._step, f"no answer within {seconds:g} s") from None
        except (OSError, ValueError):
            reply = tasks.result_before(self._worker, Deadline(_LAST_WORDS_SECONDS))
            failure = reply.failure if reply else None
            lines = failure.output.splitlines() if failure and not failure.signal else []
            errors = [brief(line) for line in lines if "Error: " in line and line[0] != " "]
            complaint = failure.last_words if failure else "the connection was closed"
            raise StoreError(self._step, errors[-1] if errors else complaint) from None

    def set(self, key: str, value: object) -> None:
        self._answer(self._seconds, ("set", f"{self.prefix}/{key}", json.dumps(to_builtins(value))))

    def add(self, key: str, amount: int = 1) -> int:
        return int(self._answer(self._seconds, ("add", f"{self.prefix}/{key}", amount)))

    def get(self, *keys: str) -> list[Any]:
        """Reads keys. One that is not there yet gives None, and what is no JSON UNREADABLE."""
        texts = self._answer(self._seconds, ("get", *(f"{self.prefix}/{key}" for key in keys)))
        return list(map(parsed, texts))
