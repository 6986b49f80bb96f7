"""The flow of one rank of `opdoctor cluster`."""

import os
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from opdoctor.children import tasks
from opdoctor.children.environment import job_environment
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.cluster import findings, inquiry, network, siblings
from opdoctor.cluster.launch import Launch
from opdoctor.cluster.messages import Outcome
from opdoctor.cluster.node_tasks import NodeTasks
from opdoctor.cluster.report import NodeResults, cluster_report
from opdoctor.cluster.rounds import Coordinator, Leader, Rank
from opdoctor.cluster.store import Store, StoreError
from opdoctor.errors import InputError
from opdoctor.model.cluster import ClusterReport
from opdoctor.model.request import Request
from opdoctor.model.text import counted
from opdoctor.model.trial import Step
from opdoctor.probes.python import choose_python
from opdoctor.trials.collective import IMPORT_SECONDS
from opdoctor.trials.progress import Progress

WAIT_SECONDS = 120
_KNOCK_SECONDS = 2
_WAITS_WHILE_CUT_OFF, _WAITS_FOR_THE_OTHERS = 30, 2
_FAILED, _BAD_INPUT = 1, 2


@dataclass(frozen=True)
class Run:
    launch: Launch
    request: Request
    refusal: str | None  # why this node cannot be checked, such as a config that it lacks
    progress: Progress
    publish: Callable[[ClusterReport], Outcome]

    @property
    def _seconds(self) -> float:
        return self.request.time_for(WAIT_SECONDS)

    def _python(self) -> str:
        try:
            return choose_python(self.request.python, os.environ).executable
        except InputError:  # the check says so, and this one may be able to tell the others
            return sys.executable

    def take_part(self) -> Outcome:
        """Plays this rank's part from start to end. Raises InputError."""
        python = self._python()
        with Supervisor(job_environment(os.environ, python)) as supervisor:
            store = Store(supervisor, python, self.launch, self._seconds)
            if not self.launch.leads:
                return self._follow(store)
            request = replace(
                self.request, in_cluster=True, nodes=self.request.nodes or self.launch.nodes
            )
            node_tasks = NodeTasks(
                supervisor, python, self.launch, request, self.refusal, self.progress
            )
            try:
                with siblings.leading(self.launch):
                    return self._lead(store, node_tasks, tasks.start(node_tasks.check))
            finally:
                node_tasks.tidy()

    def _connect(self, store: Store) -> None:
        # Longer than any --timeout: a node's ranks and its check all import torch at once.
        store.connect(max(self._seconds, IMPORT_SECONDS))

    def _follow(self, store: Store) -> Outcome:
        try:
            self._connect(store)
            rank = Rank(store, self.launch, self._seconds)
            status = rank.await_outcome().status
        except StoreError as error:
            # Its leader is cut off too, and must get to say why before the launcher ends it.
            if not siblings.outlast_leader(self.launch, _WAITS_WHILE_CUT_OFF * self._seconds):
                time.sleep(self._seconds)
                self._linger(error)
            return Outcome(_FAILED)
        rank.leave()
        return Outcome(status)

    def _lead(self, store: Store, node_tasks: NodeTasks, check: Future[Any]) -> Outcome:
        try:
            self._connect(store)
            if self.launch.coordinates:
                return self._coordinate(
                    Coordinator(store, self.launch, self._seconds, node_tasks), node_tasks, check
                )
            leader = Leader(store, self.launch, self._seconds, node_tasks)
            outcome = leader.serve(check)
        except StoreError as error:
            return self._go_alone(error, check)
        leader.leave()
        return outcome

    def _coordinate(
        self, coordinator: Coordinator, node_tasks: NodeTasks, check: Future[Any]
    ) -> Outcome:
        self.progress("cluster", f"checking {counted(self.launch.nodes, 'node')}")
        answers = coordinator.gather_checks(check)
        results = NodeResults.of(answers)
        network_map = inquiry.try_the_network(coordinator, answers, self.progress)
        features = results.cpu_features()
        sharers = inquiry.cache_sharers(coordinator, features)
        self.progress("cluster", None)
        results.lost = coordinator.lost
        results.names = {node: hello.name for node, hello in coordinator.hellos.items()}
        faults = (*findings.of_the_network(network_map), *findings.poorer_cpus(features, sharers))
        outcome = self.publish(
            cluster_report(self.launch, self.request, results, faults, network_map.attempts)
        )
        if len(results.refusals) == self.launch.nodes:
            outcome.status = _BAD_INPUT
        coordinator.announce(outcome)
        return Outcome(outcome.status)

    def _knock(self) -> str | None:
        return network.knock(self.launch.host, self.launch.port, _KNOCK_SECONDS)

    def _go_alone(self, error: StoreError, check: Future[Any]) -> Outcome:
        knock = None if error.step is Step.IMPORT else self._knock()
        results = NodeResults.of({self.launch.node: check.result()})
        results.names[self.launch.node] = socket.gethostname()
        fault = findings.cut_off(self.launch, error, knock)
        # No waiver can make up for a merged report that does not exist.
        self.publish(
            cluster_report(self.launch, replace(self.request, ignore=()), results, [fault])
        )
        self._linger(error)
        others_go_on = knock not in (None, network.REFUSED) and not self.launch.coordinates
        if others_go_on and "SLURM_JOB_ID" in os.environ:  # which may end them when this one fails
            time.sleep(_WAITS_FOR_THE_OTHERS * self._seconds)
        return Outcome(_FAILED)

    def _linger(self, error: StoreError) -> None:
        """Waits for the others by watching the port, on a node that has no torch to ask with."""
        if error.step is not Step.IMPORT or self.launch.nodes == 1:
            return
        others_give_up = Deadline(self._seconds + 2 * _KNOCK_SECONDS)
        # torchrun's port stays open whatever happens, and its agents do not kill one another.
        patience = Deadline(
            self._seconds * (1 if self.launch.agent_has_store else _WAITS_WHILE_CUT_OFF)
        )
        was_open = False
        while patience.left:
            is_open = self._knock() is None
            if not is_open and (was_open or not others_give_up.left):
                return
            was_open |= is_open
            time.sleep(1)
