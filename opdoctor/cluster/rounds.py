"""How the ranks keep in step over the store.

The rank that leads a node says `hello/NODE`, counts up `beat/NODE` for as long as it lives, and
answers `order/N` in `answer/N/NODE`. Round 0, the check, needs no order. Node 0's leader gives the
orders, and at last the `outcome`, which every rank waits for.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

from msgspec.structs import replace

from opdoctor.children import tasks
from opdoctor.children.tasks import Deadline
from opdoctor.cluster.launch import Launch
from opdoctor.cluster.messages import Answer, Checked, Hello, Order, Outcome, read
from opdoctor.cluster.node_tasks import NodeTasks
from opdoctor.cluster.store import PREFIX, Store, StoreError
from opdoctor.errors import InputError
from opdoctor.model.trial import Step

_LONGEST_SILENCE, _PARTING_SECONDS = 60, 5
# A node's check is a series of trials, each with a deadline of its own.
_WAITS_PER_ROUND = 30


class Loss(NamedTuple):
    fault: str  # absent or silent
    why: str


class Rank:
    """Any process of the launch. Its methods raise StoreError."""

    def __init__(self, store: Store, launch: Launch, seconds: float) -> None:
        self.store, self.launch, self.seconds = store, launch, seconds
        self.silence = min(seconds, _LONGEST_SILENCE)
        self._pause = min(max(0.1, launch.ranks / 1000), self.silence / 6)  # spares the store
        self._beats: dict[int, tuple[object, Deadline]] = {}
        # torchrun's store outlasts a run, and may serve several.
        run = store.add(f"runs/{launch.rank}")
        if run > 1 and not launch.agent_has_store:
            raise InputError(f"another process is rank {launch.rank} at {launch.master} already")
        store.prefix = f"{PREFIX}/{run}"

    def tick(self) -> None:
        time.sleep(self._pause)

    def is_alive(self, node: int, beat: object, first_within: float) -> bool:
        if node not in self._beats or (beat is not None and beat != self._beats[node][0]):
            self._beats[node] = beat, Deadline(first_within if beat is None else self.silence)
        return self._beats[node][1].left > 0

    def wait_for(self, *keys: str) -> list[Any]:
        """Waits until one of the keys is there, for as long as the coordinator lives."""
        while True:
            beat, *values = self.store.get("beat/0", *keys)
            if any(value is not None for value in values):
                return values
            if not self.is_alive(0, beat, self.seconds):
                if beat is None:
                    raise StoreError(Step.LOAD, f"node 0 did not join within {self.seconds:g} s")
                raise StoreError(Step.RUN, f"no sign of life for {self.silence:g} s")
            self.tick()

    def await_outcome(self) -> Outcome:
        return read(self.wait_for("outcome")[0], Outcome)

    def leave(self) -> None:
        """Waits to exit with all others. A launcher kills the rest once one has failed."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(StoreError):
            self.store.add("informed")
            self.wait_for("go")


class Leader(Rank):
    def __init__(self, store: Store, launch: Launch, seconds: float, node_tasks: NodeTasks) -> None:
        super().__init__(store, launch, seconds)
        self._node_tasks, self._round = node_tasks, 0
        self._work: Future[Any] | None = None

    def join(self, check: Future[Any]) -> None:
        self.store.set(f"hello/{self.launch.node}", self._node_tasks.hello())
        self._work = check

    def take(self, order: Order) -> None:
        self._round += 1
        if self.launch.node in order.nodes:
            prefix = f"{self.store.prefix}/collective/{self._round}"
            meeting = {"host": self.store.host, "port": self.launch.port, "prefix": prefix}
            self._work = tasks.start(self._node_tasks.carry_out, order, meeting)

    def tick(self) -> None:
        self.store.add(f"beat/{self.launch.node}")
        if self._work and self._work.done():
            self.store.set(f"answer/{self._round}/{self.launch.node}", self._work.result())
            self._work = None
            return
        if self._work and self.store.get(f"stop/{self._round}") != [None]:
            self._node_tasks.stop()
        super().tick()

    def serve(self, check: Future[Any]) -> Outcome:
        """Carries out node 0's orders. Raises InputError if that expects no such node."""
        hello, outcome = self.wait_for("hello/0", "outcome")
        if (theirs := read(hello, Hello).nodes) != self.launch.nodes:
            complaint = f"node 0 expects {theirs} nodes, and this one {self.launch.nodes}"
            if self.launch.node >= theirs:
                raise InputError(complaint)
            check = tasks.start(lambda: Checked(refusal=complaint))
        self.join(check)
        while outcome is None:
            order, outcome = self.wait_for(f"order/{self._round + 1}", "outcome")
            if outcome is None:
                self.take(read(order, Order))
        return read(outcome, Outcome)


class Coordinator(Leader):
    def __init__(self, store: Store, launch: Launch, seconds: float, node_tasks: NodeTasks) -> None:
        super().__init__(store, launch, seconds, node_tasks)
        self.hellos: dict[int, Hello] = {}
        self.lost: dict[int, Loss] = {}

    def _lose(self, node: int, beat: object, doing: str, *, overdue: bool) -> None:
        if beat is None and node not in self.hellos:
            self.lost[node] = Loss("absent", f"did not join within {self.seconds:g} s")
        else:
            why = f"never finished {doing}" if overdue else f"went silent during {doing}"
            self.lost[node] = Loss("silent", why)

    def _gather(
        self, nodes: Collection[int], doing: str, is_failure: Callable[[Any], bool]
    ) -> dict[int, Any]:
        answers: dict[int, Any] = {}
        patience = Deadline(_WAITS_PER_ROUND * self.seconds)
        while waiting := [node for node in nodes if node not in answers and node not in self.lost]:
            self.tick()
            strangers = [node for node in waiting if node not in self.hellos]
            found = self.store.get(*(f"answer/{self._round}/{node}" for node in waiting))
            beats = self.store.get(*(f"beat/{node}" for node in waiting))
            hellos = zip(strangers, self.store.get(*(f"hello/{n}" for n in strangers)), strict=True)
            self.hellos |= {node: read(hello, Hello) for node, hello in hellos if hello is not None}
            has_failed = False
            for node, answer, beat in zip(waiting, found, beats, strict=True):
                is_alive = self.is_alive(node, beat, self.seconds)
                if answer is not None and node in self.hellos:
                    answers[node] = answer
                    has_failed |= is_failure(answer)
                # One that is late is still welcome while the others are being checked.
                elif not (is_alive or self._awaits_others(node, waiting)) or not patience.left:
                    self._lose(node, beat, doing, overdue=is_alive)
                    has_failed = True
            if has_failed and self._round:
                self.store.set(f"stop/{self._round}", True)
        return answers

    def _awaits_others(self, node: int, waiting: Collection[int]) -> bool:
        return node not in self.hellos and not self.hellos.keys().isdisjoint(waiting)

    def gather_checks(self, check: Future[Any]) -> dict[int, Checked]:
        self.join(check)
        answers = self._gather(range(self.launch.nodes), "its check", lambda _: False)
        return {node: read(answer, Checked) for node, answer in answers.items()}

    def ask(
        self,
        nodes: Collection[int],
        order: Order,
        doing: str,
        is_failure: Callable[[Answer], bool] = lambda _: False,
    ) -> dict[int, Answer]:
        """Gives an order, and collects the answers. After one failure the rest must stop."""
        order = replace(order, nodes=tuple(sorted(set(nodes) - self.lost.keys())))
        self.store.set(f"order/{self._round + 1}", order)
        self.take(order)
        answers = self._gather(nodes, doing, lambda answer: is_failure(read(answer, Answer)))
        return {node: read(answer, Answer) for node, answer in answers.items()}

    def announce(self, outcome: Outcome) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(StoreError):
            self.store.set("outcome", outcome)
            patience = Deadline(min(self.seconds, _PARTING_SECONDS) if self.lost else self.silence)
            expected = self.launch.ranks - 1 - len(self.lost)
            while patience.left and self.store.add("informed", 0) < expected:
                self.tick()
            self.store.set("go", True)
