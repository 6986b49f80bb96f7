"""Deadlines, and threads that cannot keep the process alive."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())


def start(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
    """An executor would join its threads at exit, and a read from a dead mount never returns."""
    future: Future[R] = Future()

    def work() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def result_or_none(future: Future[R], seconds: float) -> R | None:
    done, _ = wait([future], seconds)
    return future.result() if done else None


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    futures = [start(function, item) for item in items]
    return [future.result() for future in futures]
