"""Deadlines, and threads that cannot keep the process alive."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import ParamSpec, TypeVar

from opdoctor.children.limits import with_patience

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

# No wait is longer: a signal that lands on another thread does not wake the main one to handle it.
NAP_SECONDS = 0.5


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())


class _Interruptible(Future[R]):
    def result(self, timeout: float | None = None) -> R:
        while timeout is None and not self.done():
            wait([self], NAP_SECONDS)
        return super().result(timeout)


def start(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
    """Runs a function in a daemon thread."""
    # An executor would join its threads at exit, and a read from a dead mount never returns.
    future: Future[R] = _Interruptible()

    def work() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    with_patience(lambda: threading.Thread(target=work, daemon=True).start())
    return future


def result_before(future: Future[R], deadline: Deadline) -> R | None:
    """Looks at the deadline again now and then, because another thread may move it."""
    while not future.done() and deadline.left:
        wait([future], min(deadline.left, NAP_SECONDS))
    return future.result() if future.done() else None


def results(futures: list[Future[R]]) -> list[R]:
    """Waits for them all, but raises as soon as one has."""
    while (waited := wait(futures, NAP_SECONDS, FIRST_EXCEPTION)).not_done:
        for future in waited.done:
            future.result()
    return [future.result() for future in futures]


def side_by_side(function: Callable[[T], R], items: Iterable[T], at_most: int = 1000) -> list[R]:
    slots = threading.Semaphore(at_most)

    def in_a_slot(item: T) -> R:
        with slots:
            return function(item)

    futures = [start(in_a_slot, item) for item in items]
    return [future.result() for future in futures]
